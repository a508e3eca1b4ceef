"""Describes a matrix product: its precision, and where its operands and its result travel."""

from perfmodel.ir.dataflow import ACCESSES, DOTS, VIEWS, Dataflow, enclosing_loop
from perfmodel.ir.syntax import Operation, Value
from perfmodel.workload import Dot, Operand, Site

_DTYPES = {"f16": "fp16", "bf16": "bf16", "f64": "fp64", "i8": "int8", "e2m1": "fp4", "fp16": "fp16"}
_BITS = {"fp4": 4, "fp8": 8, "int8": 8, "fp16": 16, "bf16": 16, "tf32": 32, "fp32": 32, "fp64": 64}
_FLOAT32_MODES = {"tf32": ("tf32", 1), "tf32x3": ("tf32", 3), "bf16x3": ("bf16", 3), "bf16x6": ("bf16", 6)}


def matrices(dot: Operation) -> tuple[Value, Value]:
    """The left and right operand. A scaled dot may list a scale between them."""
    scaled_left = dot.name == "tt.dot_scaled" and " scale " in dot.text.partition(",")[0]
    return dot.operands[0], dot.operands[2 if scaled_left else 1]


def describe_dot(dot: Operation, site: Site, flow: Dataflow, accesses: list[Operation]) -> Dot:
    left, right = matrices(dot)
    result = dot.results[0]
    *batch, rows, columns = result.type.shape
    dtype, passes = _precision(dot, left)
    depth = left.type.shape[-1] * (2 if dot.word("lhs") == "e2m1" else 1)
    later = flow.downstream([result], lambda value: value.producer is not None)
    other_dots = [operation for operation in flow.operations if operation.name in DOTS]
    return Dot(
        site.line,
        site.loop,
        site.count,
        (batch[0] if batch else 1, rows, columns, depth),
        dtype=dtype,
        bits=32 if left.type.element == "f32" else _BITS[dtype],
        passes=passes,
        left=_operand(left, flow, accesses),
        right=_operand(right, flow, accesses),
        feeds_dot=any(not later.isdisjoint(matrices(other)) for other in other_dots),
        accumulates_only=bool(enclosing_loop(dot)) and all(user.name == "scf.yield" for user in result.users),
    )


def staged_value(value: Value) -> Value:
    """The value behind any transposes and reshapes."""
    while value.producer and value.producer.name in VIEWS:
        value = value.producer.operands[0]
    return value


def _precision(dot: Operation, left: Value) -> tuple[str, int]:
    if dot.name == "tt.dot_scaled":
        sides = [_DTYPES.get(dot.word(side), "fp8") for side in ("lhs", "rhs")]
        return max(sides, key=_BITS.__getitem__), 1
    if left.type.element == "f32":
        return _FLOAT32_MODES.get(dot.word("inputPrecision"), ("fp32", 1))
    return _DTYPES.get(left.type.element, "fp8"), 1


def _operand(value: Value, flow: Dataflow, accesses: list[Operation]) -> Operand:
    def computed(value: Value) -> bool:
        return value.producer is not None and value.producer.name not in (*ACCESSES, *DOTS)

    producers = {source.producer for source in flow.upstream([value], computed)}
    loads = [access for access in accesses if access in producers]
    from_dot = any(producer and producer.name in DOTS for producer in producers)
    largest = max(loads, key=lambda load: load.results[0].type.elements, default=None)
    index = accesses.index(largest) if largest and not from_dot else None
    direct = largest is not None and staged_value(value).producer is largest
    return Operand(index, direct, from_dot)
