"""Evaluates the integer, pointer and mask operations of Triton IR with numpy, for many programs at once.

A *program* is one instance of the kernel in the grid, and a *tile* is a small tensor that a program works
on. Every value is an array of int64 whose first axis is the program, and whose other axes are the tile's.
An axis along which the value is constant may have length 1, and numpy broadcasts it. A pointer is an address
in bytes, and a mask is 0 or 1.

With `corners`, each axis of a tile holds only its first and its last element. That is enough to see where a
tile starts and ends, and cheap enough for thousands of programs.
"""

import math
import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfmodel.ir.syntax import IRError, Operation, Type

Array = NDArray[np.int64]
_Element = TypeVar("_Element", bound=np.generic)

_CORNERS_PER_AXIS = 2


@dataclass(frozen=True)
class Integers:
    """The contents of one value of the IR in a batch of programs, with how far they can be trusted."""

    data: Array
    known: bool = True
    """False if `data` is only a placeholder, as for anything computed from loaded floats."""
    loaded: bool = False
    """Whether the value depends on a tensor's contents or on floats, so its extremes may lie anywhere."""


def scalar(value: int) -> Integers:
    """Return a scalar that is the same in every program. It wraps round to fit in a signed 64 bits."""
    signed_value = (value + 2**63) % 2**64 - 2**63
    return Integers(np.array([signed_value], dtype=np.int64))


def uniform_shape(kind: Type) -> tuple[int, ...]:
    """Return the shape of the array for a value of type `kind` that is the same everywhere."""
    return (1,) * (len(kind.shape) + 1)


def placeholder(kind: Type) -> Integers:
    """Return a stand-in for an unknown value: true for a mask, and zero for anything else."""
    filler = 1 if kind.bits == 1 else 0
    return Integers(np.full(uniform_shape(kind), filler, dtype=np.int64), known=False)


def derived(data: ArrayLike, *sources: Integers) -> Integers:
    """Wrap data that was computed from `sources`. It is known if all are, and loaded if any is."""
    return Integers(
        data=np.asarray(data).astype(np.int64, copy=False),
        known=all(source.known for source in sources),
        loaded=any(source.loaded for source in sources),
    )


def per_program(vector: NDArray[_Element], like: Array) -> NDArray[_Element]:
    """Reshape one number for each program so that it broadcasts against the tiles in `like`."""
    tile_axes = (1,) * (like.ndim - 1)
    return vector.reshape(-1, *tile_axes)


def positions(length: int, corners: bool) -> Array:
    """Return the indices that are evaluated along an axis of a tile: all, or with `corners` the two ends."""
    if corners and length > _CORNERS_PER_AXIS:
        return np.array([0, length - 1], dtype=np.int64)
    return np.arange(length)


def unsigned(values: Array, kind: Type) -> NDArray[np.uint64]:
    """Read integers as unsigned numbers of the width of `kind`."""
    return values.view(np.uint64) & np.uint64(2**kind.bits - 1)


def wrapped(values: NDArray[np.integer], kind: Type) -> Array:
    """Make integers overflow as they do at the width of `kind`."""
    if kind.pointer or kind.is_float or kind.bits == 64:
        return np.asarray(values, dtype=np.int64)
    if kind.bits == 1:
        return np.asarray(values & 1, dtype=np.int64)
    return np.asarray(values.astype(f"i{kind.element_bytes}"), dtype=np.int64)


def _remainder(left: Array, right: Array) -> Array:
    """Return the remainder with the sign of `left`, as in C. A divisor of zero counts as one."""
    divisor = np.where(right == 0, 1, right)
    remainder: Array = np.fmod(left, divisor)
    return remainder


def _divide(left: Array, right: Array) -> Array:
    """Divide and round towards zero, as in C. A divisor of zero counts as one."""
    divisor = np.where(right == 0, 1, right)
    quotient: Array = (left - np.fmod(left, divisor)) // divisor
    return quotient


ELEMENTWISE: dict[str, Callable[..., Array]] = {
    "arith.addi": np.add,
    "arith.subi": np.subtract,
    "arith.muli": np.multiply,
    "arith.divsi": _divide,
    "arith.divui": _divide,
    "arith.ceildivsi": lambda left, right: _divide(left + right - 1, right),
    "arith.remsi": _remainder,
    "arith.remui": _remainder,
    "arith.andi": np.bitwise_and,
    "arith.ori": np.bitwise_or,
    "arith.xori": np.bitwise_xor,
    "arith.shli": np.left_shift,
    "arith.shrsi": np.right_shift,
    "arith.shrui": np.right_shift,
    "arith.minsi": np.minimum,
    "arith.minui": np.minimum,
    "arith.maxsi": np.maximum,
    "arith.maxui": np.maximum,
    "math.absi": np.abs,
}
# By the last two letters of a predicate such as `slt`.
COMPARISONS: dict[str, Callable[..., NDArray[np.bool_]]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
_UNSIGNED_OPERATIONS = (
    "arith.divui",
    "arith.remui",
    "arith.shrui",
    "arith.minui",
    "arith.maxui",
    "arith.extui",
)
# Every width is held in an int64, and numpy broadcasts by itself, so these leave the array as it is.
_IDENTITIES = (
    "arith.extsi",
    "arith.extui",
    "arith.trunci",
    "arith.index_cast",
    "arith.bitcast",
    "tt.bitcast",
    "tt.int_to_ptr",
    "tt.ptr_to_int",
    "tt.broadcast",
)
# The reductions and scans that can be evaluated, by the one operation that combines two elements.
_FOLDS: dict[str, np.ufunc] = {
    "arith.addi": np.add,
    "arith.maxsi": np.maximum,
    "arith.maxui": np.maximum,
    "arith.minsi": np.minimum,
    "arith.minui": np.minimum,
    "arith.ori": np.bitwise_or,
    "arith.andi": np.bitwise_and,
}


def evaluate(operation: Operation, operands: list[Integers], corners: bool) -> Integers:
    """Compute an operation's first result. An operation that is not known here gives a placeholder."""
    name = operation.name
    result_type = operation.results[0].type
    match name:
        case "arith.constant":
            return _constant(operation.text, result_type)
        case "tt.make_range":
            start = operation.integer("start") or 0
            return Integers(start + positions(result_type.shape[0], corners)[None])
        case "tt.reshape":
            return _reshape(operands[0], operation.operands[0].type.shape, result_type.shape, corners)
        case "tt.reduce" | "tt.scan" if len(operands) == 1:
            return _fold(operation, operands[0], corners)

    arrays = [operand.data for operand in operands]
    if name in _UNSIGNED_OPERATIONS or (name == "arith.cmpi" and operation.keyword.startswith("u")):
        bits = operation.operands[0].type.bits
        if bits < 64:
            arrays = [array & (2**bits - 1) for array in arrays]
    data = _evaluate_arrays(operation, arrays)
    if data is None:
        return placeholder(result_type)
    return derived(data, *operands)


def _evaluate_arrays(operation: Operation, arrays: list[Array]) -> ArrayLike | None:
    """Compute an operation that works alike on corners and on whole tiles. Return None for any other."""
    name = operation.name
    if name in ELEMENTWISE:
        _check_operand_count(name, arrays)
        return ELEMENTWISE[name](*arrays)
    if name in _IDENTITIES:
        return arrays[0]
    match name:
        case "arith.cmpi":
            _check_operand_count(name, arrays)
            return COMPARISONS[operation.keyword[-2:]](*arrays)
        case "arith.select":
            condition = arrays[0]
            if condition.ndim == 1:  # A scalar chooses between whole tiles.
                condition = per_program(condition, arrays[1])
            return np.where(condition, arrays[1], arrays[2])
        case "tt.addptr":
            return arrays[0] + arrays[1] * operation.results[0].type.element_bytes
        case "tt.splat" | "tt.unsplat":
            tile_axes = (1,) * len(operation.results[0].type.shape)
            return arrays[0].reshape(-1, *tile_axes)
        case "tt.expand_dims":
            return np.expand_dims(arrays[0], _array_axis(operation))
        case "tt.trans":
            order_text = operation.text.partition("i32:")[2].partition(">")[0]  # From `array<i32: 1, 0>`.
            order = [int(axis) + 1 for axis in re.findall(r"\d+", order_text)]
            return arrays[0].transpose(0, *order)
    return None


def _check_operand_count(name: str, arrays: list[Array]) -> None:
    """Raise IRError for a wrong number of operands. numpy would write its result into an extra one."""
    expected_count = 1 if name == "math.absi" else 2
    if len(arrays) != expected_count:
        raise IRError(f"{name} has {len(arrays)} operands")


def _array_axis(operation: Operation) -> int:
    """Return the array's axis for an operation's `axis` attribute. The program's axis comes before all."""
    return (operation.integer("axis") or 0) + 1


def _constant(text: str, kind: Type) -> Integers:
    """Read a constant such as `4`, `true` or `dense<4>`. A tile of unequal elements gives a placeholder."""
    match = re.match(r"(?:\{.*\} )?(?:dense<)?(-?\d+|true|false)\b", text)
    if not match:
        return placeholder(kind)
    digits = {"true": "1", "false": "0"}.get(match[1], match[1])
    return Integers(scalar(int(digits)).data.reshape(uniform_shape(kind)))


def _reshape(
    operand: Integers, old_shape: tuple[int, ...], new_shape: tuple[int, ...], corners: bool
) -> Integers:
    programs = len(operand.data)
    if not corners:
        whole_tiles = np.broadcast_to(operand.data, (programs, *old_shape))
        return derived(whole_tiles.reshape(programs, *new_shape), operand)

    # Only the first and the last element are corners in both shapes. The first stands for the first half of
    # the new corners, and the last for the second half.
    first_and_last = operand.data.reshape(programs, -1)[:, [0, -1]]
    corners_shape = [min(_CORNERS_PER_AXIS, length) for length in new_shape]
    corner_count = math.prod(corners_shape)
    half_of_corner = np.arange(corner_count) * 2 // corner_count
    return derived(first_and_last[:, half_of_corner].reshape(programs, *corners_shape), operand)


def _fold(operation: Operation, operand: Integers, corners: bool) -> Integers:
    """Compute a reduction or a scan whose body is one of `_FOLDS` and a return."""
    body = operation.body().operations
    if len(body) != 2 or body[0].name not in _FOLDS:
        return placeholder(operation.results[0].type)
    combine = _FOLDS[body[0].name]
    axis = _array_axis(operation)
    length = operation.operands[0].type.shape[axis - 1]

    data = operand.data
    if data.shape[axis] == 1:
        data = np.repeat(data, len(positions(length, corners)), axis)
    result = combine.accumulate(data, axis) if operation.name == "tt.scan" else combine.reduce(data, axis)

    # The corners may well hold a tile's extremes, but they cannot give its sum.
    misses_terms = combine is np.add and corners and length > _CORNERS_PER_AXIS
    return Integers(result, known=operand.known and not misses_terms, loaded=operand.loaded)
