"""Proves bounds on a kernel's integers, over all programs and all iterations of one launch.

The interpreter looks at samples, which is enough for a forecast. These bounds hold everywhere, and so can
show that a mask is always true, or that an offset fits in 32 bits. Whatever is not understood, such as a
loaded value, may be anything that its type holds.
"""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

from perfmodel.ir.dataflow import VIEWS
from perfmodel.ir.syntax import Operation, Type, Value
from perfmodel.program import Program

_AXES = {"x": 0, "y": 1, "z": 2}
_CONSTANT = re.compile(r"(?:dense<)?(-?\d+|true|false)(?:>|\s|$)")


class Range(NamedTuple):
    """The least and the greatest value of any element. A flag is 0 or 1."""

    low: int
    high: int

    @staticmethod
    def of_type(kind: Type) -> "Range":
        if kind.bits == 1:
            return EITHER
        return Range(-(2 ** (kind.bits - 1)), 2 ** (kind.bits - 1) - 1)

    def is_within(self, other: "Range") -> bool:
        return other.low <= self.low and self.high <= other.high


TRUE = Range(1, 1)
EITHER = Range(0, 1)
INT32 = Range(-(2**31), 2**31 - 1)


class Ranges:
    """The bounds in one launch. `varying` are the positions of the IR's parameters that may be anything."""

    def __init__(self, program: Program, kernel: Operation, varying: Collection[int] = ()) -> None:
        self._grid = program.grid
        self._ranges: dict[Value, Range] = {}
        arguments = zip(kernel.body().arguments, program.arguments, strict=False)
        for position, (parameter, argument) in enumerate(arguments):
            if isinstance(argument, int) and position not in varying:
                self._note(parameter, Range(argument, argument))
        for operation in kernel.walk():
            if operation.name == "scf.for":
                self._note_loop(operation)
            elif len(operation.results) == 1:
                self._note(operation.results[0], self._result_of(operation))

    def __getitem__(self, value: Value) -> Range:
        return self._ranges.get(value) or Range.of_type(value.type)

    def most_iterations(self, loop: Operation) -> int | None:
        """Return the most iterations of a `for` loop in one entry, or None unless it counts upwards."""
        start, stop, step = (self[operand] for operand in loop.operands[:3])
        if step.low < 1:
            return None
        return max(0, -((start.low - stop.high) // step.low))

    def _note(self, value: Value, bounds: Range | None) -> None:
        """Keep bounds, unless the value may have overflowed."""
        if bounds and is_integer(value) and bounds.is_within(Range.of_type(value.type)):
            self._ranges[value] = bounds

    def _note_loop(self, loop: Operation) -> None:
        """Bound a loop's counter, and each value that it carries and moves by a fixed step."""
        iterations = self.most_iterations(loop)
        if not iterations:
            return
        start, stop, step = (self[operand] for operand in loop.operands[:3])
        counter, *carried = loop.body().arguments
        is_regular = start.low == start.high and step.low == step.high
        last = start.low + (iterations - 1) * step.low if is_regular else stop.high - 1
        self._note(counter, Range(start.low, last))
        for value, initial, following in zip(carried, loop.operands[3:], loop.yielded(), strict=True):
            addition = following.producer
            if addition and addition.name == "arith.addi" and addition.operands[0] is value:
                moved = _product(self[addition.operands[1]], Range(0, iterations - 1))
                self._note(value, _sum(self[initial], moved))

    def _result_of(self, operation: Operation) -> Range | None:
        name = operation.name
        if name == "arith.constant":
            return _constant(operation.text)
        if name == "tt.make_range":
            return Range(operation.integer("start") or 0, (operation.integer("end") or 0) - 1)
        if name in ("tt.get_program_id", "tt.get_num_programs"):
            programs = self._grid[_AXES[operation.keyword]]
            return Range(0, programs - 1) if name == "tt.get_program_id" else Range(programs, programs)
        if not operation.operands or not all(map(is_integer, operation.operands)):
            return None
        operands = [self[operand] for operand in operation.operands]
        is_of_flags = operation.operands[0].type.bits == 1
        if name in VIEWS or (name in ("arith.extsi", "arith.trunci") and not is_of_flags):
            return operands[0]
        if name == "arith.select":
            return Range(min(operands[1].low, operands[2].low), max(operands[1].high, operands[2].high))
        if is_of_flags:
            return _FLAG_OPERATIONS[name](*operands) if name in _FLAG_OPERATIONS else None
        if name == "arith.cmpi":
            return TRUE if _always_holds(operation.keyword, *operands) else EITHER
        return _OPERATIONS[name](*operands) if name in _OPERATIONS else None


def is_integer(value: Value) -> bool:
    kind = value.type
    return kind.element.startswith("i") and not (kind.pointer or kind.descriptor)


def _constant(text: str) -> Range | None:
    match = _CONSTANT.match(text)
    if not match:
        return None
    number = int({"true": "1", "false": "0"}.get(match[1], match[1]))
    return Range(number, number)


def _always_holds(predicate: str, left: Range, right: Range) -> bool:
    holds = {
        "slt": left.high < right.low,
        "sle": left.high <= right.low,
        "sgt": left.low > right.high,
        "sge": left.low >= right.high,
    }
    return holds.get(predicate, False)


def _sum(left: Range, right: Range) -> Range:
    return Range(left.low + right.low, left.high + right.high)


def _difference(left: Range, right: Range) -> Range:
    return Range(left.low - right.high, left.high - right.low)


def _product(left: Range, right: Range) -> Range:
    products = [first * second for first in left for second in right]
    return Range(min(products), max(products))


def _quotient(left: Range, right: Range) -> Range | None:
    if left.low < 0 or right.low < 1:
        return None
    return Range(left.low // right.high, left.high // right.low)


def _remainder(left: Range, right: Range) -> Range | None:
    if left.low < 0 or right.low < 1:
        return None
    return left if left.high < right.low else Range(0, right.high - 1)


def _least(left: Range, right: Range) -> Range:
    return Range(min(left.low, right.low), min(left.high, right.high))


def _greatest(left: Range, right: Range) -> Range:
    return Range(max(left.low, right.low), max(left.high, right.high))


_Operation = Callable[[Range, Range], Range | None]
_OPERATIONS: dict[str, _Operation] = {
    "arith.addi": _sum,
    "arith.subi": _difference,
    "arith.muli": _product,
    "arith.divsi": _quotient,
    "arith.remsi": _remainder,
    "arith.minsi": _least,
    "arith.maxsi": _greatest,
}
_FLAG_OPERATIONS: dict[str, _Operation] = {"arith.andi": _least, "arith.ori": _greatest}
