"""Finds the values of a Triton kernel that could hide its result's dependence on the tiling.

Two tilings are compared at one value of each integer argument. That speaks for all its values only if the
argument is merely added in. In `tile_start // width`, two tilings agree if `width` is a multiple of both, and
differ otherwise. In `tile_start * factor`, they agree if `factor` is 0.

A *position* is a value that changes with the tiling: a program's number, a place in a tile, or an integer
that a loop carries.
"""

from collections.abc import Collection

from perfmodel.analysis import integers
from perfmodel.ir.dataflow import ACCESSES, LOOPS, Dataflow
from perfmodel.ir.syntax import Operation, Value

RANDOM_STEP = "tt.mulhiui"
"""An operation that only the making of random numbers uses."""
_POSITIONS = ("tt.get_program_id", "tt.get_num_programs", "tt.make_range")
_PRODUCTS = ("arith.muli", "arith.mulf")

# The operations that give one result for many operands, by how their names begin.
_INTEGER_STEPS = ("arith.cmpi", "arith.divs", "arith.divu", "arith.ceildiv", "arith.floordiv", "arith.rem")
_LIMITS = ("arith.min", "arith.max")
_OTHER_STEPS = ("arith.and", "arith.or", "arith.sh", "arith.cmpf", "arith.fpto", "math.floor", "math.ceil")


def values_that_hide_tiling(flow: Dataflow, tile_sizes: Collection[int]) -> set[Value]:
    """Return the values for some of which two tilings may agree, though they differ for others.

    `tile_sizes` are the kernel's integer constants, which the IR holds as plain numbers.
    """
    positions = _positions(flow)
    hiding: set[Value] = set()
    for operation in flow.operations:
        name = operation.name
        if not name.startswith((*_PRODUCTS, *_INTEGER_STEPS, *_LIMITS, *_OTHER_STEPS)):
            continue
        sources = [flow.upstream([operand], _is_computed) for operand in operation.operands]
        all_sources = set[Value]().union(*sources)
        if any(value.producer and value.producer.name == RANDOM_STEP for value in all_sources):
            continue
        has_position = not positions.isdisjoint(all_sources)
        if name in _PRODUCTS:
            if has_position:
                hiding.update(*(factor for factor in sources if positions.isdisjoint(factor)))
        elif has_position or _divides_by_tile(operation, all_sources, tile_sizes):
            hiding |= all_sources
    return hiding


def _positions(flow: Dataflow) -> set[Value]:
    positions: set[Value] = set()
    for operation in flow.operations:
        if operation.name in _POSITIONS:
            positions.update(operation.results)
        elif operation.name in LOOPS:
            positions.update(value for value in operation.body().arguments if not value.type.is_float)
    return positions


def _is_computed(value: Value) -> bool:
    """Return whether a value is other than loaded.

    Loaded data do not depend on the tiling of their address.
    """
    return not (value.producer and value.producer.name in ACCESSES)


def _divides_by_tile(operation: Operation, sources: set[Value], tile_sizes: Collection[int]) -> bool:
    """Return whether an operation divides by, or compares with, a constant that may be a tile's size."""
    if not operation.name.startswith((*_INTEGER_STEPS, *_LIMITS)):
        return False
    for value in sources:
        if value.producer and value.producer.name == "arith.constant" and not value.type.is_float:
            constant = integers.evaluate(value.producer, [], corners=False)
            number = int(constant.data.flat[0]) if constant.known else 0
            if number > 1 and any(number % size in (0, size - 1) for size in tile_sizes):
                return True
    return False
