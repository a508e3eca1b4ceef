"""Builds the workload's record of a *dot*: a matrix product (`tl.dot`) in a kernel's Triton IR.

The record gives the product's shape and precision, where its operands come from and where its result goes.
From these the model later decides which matrix instruction the compiler will use, and whether the product
can overlap with loads. A *scaled* dot (`tl.dot_scaled`) takes narrow floats with a scale for each group.
"""

from perfmodel.ir.dataflow import ACCESSES, DOTS, VIEWS, Dataflow, enclosing_loop
from perfmodel.ir.syntax import Operation, Value
from perfmodel.workload import Dot, Operand, Site

# The data type as a GPU's spec names it, by the IR's name for a type or for a scaled dot's format.
# f32 has modes of its own, below. Any other type is an 8-bit float.
_DTYPES = {"f16": "fp16", "bf16": "bf16", "f64": "fp64", "i8": "int8", "e2m1": "fp4", "fp16": "fp16"}
_BITS = {"fp4": 4, "fp8": 8, "int8": 8, "fp16": 16, "bf16": 16, "tf32": 32, "fp32": 32, "fp64": 64}
# For operands in f32, by `input_precision`: the type that is multiplied, and how many products it takes.
_FLOAT32_MODES = {"tf32": ("tf32", 1), "tf32x3": ("tf32", 3), "bf16x3": ("bf16", 3), "bf16x6": ("bf16", 6)}
_LOADS_AND_DOTS = (*ACCESSES, *DOTS)


def matrices(dot: Operation) -> tuple[Value, Value]:
    """Return a dot's left and right operand. A scaled dot may list the left one's scale between them."""
    first_operand_text = dot.text.partition(",")[0]
    if dot.name == "tt.dot_scaled" and " scale " in first_operand_text:
        return dot.operands[0], dot.operands[2]
    return dot.operands[0], dot.operands[1]


def describe_dot(dot: Operation, place: Site, flow: Dataflow, accesses: list[Operation]) -> Dot:
    """Describe a dot.

    `place` gives its line, its loop and how often a program runs it. `accesses` are the kernel's, in order.
    """
    left, right = matrices(dot)
    result = dot.results[0]
    *batch_axes, rows, columns = result.type.shape
    batch = batch_axes[0] if batch_axes else 1
    depth = left.type.shape[-1]
    if dot.word("lhs") == "e2m1":
        depth *= 2  # Each byte of the tile holds two 4-bit floats.

    dtype, passes = _precision(dot, left)
    is_only_carried = all(user.name == "scf.yield" for user in result.users)
    return Dot(
        line=place.line,
        loop=place.loop,
        count=place.count,
        shape=(batch, rows, columns, depth),
        dtype=dtype,
        bits=32 if left.type.element == "f32" else _BITS[dtype],  # As it is held, not as it is multiplied.
        passes=passes,
        left=_describe_operand(left, flow, accesses),
        right=_describe_operand(right, flow, accesses),
        feeds_dot=_feeds_dot(result, flow),
        accumulates_only=enclosing_loop(dot) is not None and is_only_carried,
    )


def value_behind_views(value: Value) -> Value:
    """Return the value from which another was made by transposes, reshapes and broadcasts alone."""
    while value.producer and value.producer.name in VIEWS:
        value = value.producer.operands[0]
    return value


def _precision(dot: Operation, left: Value) -> tuple[str, int]:
    """Return the data type that the hardware multiplies, and how many of its products make up the dot."""
    if dot.name == "tt.dot_scaled":
        dtypes = [_DTYPES.get(dot.word(side), "fp8") for side in ("lhs", "rhs")]
        widest_dtype = max(dtypes, key=lambda dtype: _BITS[dtype])
        return widest_dtype, 1
    if left.type.element == "f32":
        return _FLOAT32_MODES.get(dot.word("inputPrecision"), ("fp32", 1))
    return _DTYPES.get(left.type.element, "fp8"), 1


def _feeds_dot(result: Value, flow: Dataflow) -> bool:
    """Return whether a result flows into the left or right operand of a dot, within one loop iteration."""
    # The walk stops where a loop hands a value to its next iteration, as an argument with no producer.
    dependent_values = flow.downstream([result], lambda value: value.producer is not None)
    dots = [operation for operation in flow.operations if operation.name in DOTS]
    return any(not dependent_values.isdisjoint(matrices(dot)) for dot in dots)


def _describe_operand(operand: Value, flow: Dataflow, accesses: list[Operation]) -> Operand:
    """Trace one side of a dot back through arithmetic, to the loads and dots that it is computed from."""

    def is_arithmetic(value: Value) -> bool:
        return value.producer is not None and value.producer.name not in _LOADS_AND_DOTS

    # The walk stops at the results of loads and dots, and includes those.
    producers = {source.producer for source in flow.upstream([operand], is_arithmetic)}
    from_dot = any(producer and producer.name in DOTS for producer in producers)
    loads = [access for access in accesses if access in producers]
    if not loads:
        return Operand(access=None, direct=False, from_dot=from_dot)

    # Smaller loads are scales, zero points or indices.
    main_load = max(loads, key=lambda load: load.results[0].type.elements)
    # An operand that is made from a dot lives in registers, so a load in it is only a mask or a bias.
    return Operand(
        access=None if from_dot else accesses.index(main_load),
        direct=value_behind_views(operand).producer is main_load,
        from_dot=from_dot,
    )
