"""Integer, pointer and mask operations on numpy arrays, for a batch of programs at once.

An array's first axis is the program. Any axis along which it is constant may have length 1.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.ir.syntax import IRError, Operation, Type

Array = NDArray[np.int64]


@dataclass(frozen=True)
class Integers:
    data: Array
    known: bool = True
    """False if `data` is only a placeholder, as for anything computed from loaded floats."""
    loaded: bool = False
    """Whether it depends on the contents of a tensor or on floats, so that its extremes may lie anywhere."""


def scalar(value: int) -> Integers:
    return Integers(np.array([(value + 2**63) % 2**64 - 2**63], dtype=np.int64))


def placeholder(kind: Type) -> Integers:
    return Integers(np.full((1,) * (len(kind.shape) + 1), kind.bits == 1, dtype=np.int64), known=False)


def derived(data: Any, *sources: Integers) -> Integers:
    known, loaded = all(source.known for source in sources), any(source.loaded for source in sources)
    return Integers(np.asarray(data).astype(np.int64, copy=False), known, loaded)


def per_program(vector: NDArray[Any], like: Array) -> NDArray[Any]:
    """Shape one number for each program so that it broadcasts against `like`."""
    return vector.reshape(-1, *(1,) * (like.ndim - 1))


def unsigned(values: Array, kind: Type) -> Any:
    return values.view(np.uint64) & np.uint64(2**kind.bits - 1)


def wrapped(values: Any, kind: Type) -> Array:
    """Make integers overflow as they do at their own width."""
    if kind.pointer or kind.is_float or kind.bits == 64:
        return np.asarray(values, dtype=np.int64)
    narrow = values & 1 if kind.bits == 1 else values.astype(f"i{kind.element_bytes}")
    return np.asarray(narrow, dtype=np.int64)


def _divide(left: Array, right: Array) -> Any:
    right = np.where(right == 0, 1, right)
    return (left - np.fmod(left, right)) // right


def _remainder(left: Array, right: Array) -> Any:
    return np.fmod(left, np.where(right == 0, 1, right))


ELEMENTWISE: dict[str, Callable[..., Any]] = {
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
_UNSIGNED = ("arith.divui", "arith.remui", "arith.shrui", "arith.minui", "arith.maxui", "arith.extui")
_UNCHANGED = (
    *("arith.extsi", "arith.extui", "arith.trunci", "arith.index_cast", "arith.bitcast"),
    *("tt.bitcast", "tt.int_to_ptr", "tt.ptr_to_int", "tt.broadcast"),
)
COMPARISONS: dict[str, Callable[..., Any]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}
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
    """Compute an operation's first result. With `corners`, each axis holds only its two ends."""
    name, kind = operation.name, operation.results[0].type
    arrays = [operand.data for operand in operands]
    if name in _UNSIGNED or (name == "arith.cmpi" and operation.keyword.startswith("u")):
        bits = operation.operands[0].type.bits
        arrays = [array & (2**bits - 1) if bits < 64 else array for array in arrays]
    if (name in ELEMENTWISE or name == "arith.cmpi") and len(arrays) != (1 if name == "math.absi" else 2):
        raise IRError(f"{name} has {len(arrays)} operands")  # numpy would write its result into a third.
    if name in ELEMENTWISE:
        return derived(ELEMENTWISE[name](*arrays), *operands)
    if name in _UNCHANGED:
        return derived(arrays[0], *operands)
    match name:
        case "arith.constant":
            return _constant(operation.text, kind)
        case "arith.cmpi":
            return derived(COMPARISONS[operation.keyword[-2:]](*arrays), *operands)
        case "arith.select":
            condition = per_program(arrays[0], arrays[1]) if arrays[0].ndim == 1 else arrays[0]
            return derived(np.where(condition, arrays[1], arrays[2]), *operands)
        case "tt.addptr":
            return derived(arrays[0] + arrays[1] * kind.element_bytes, *operands)
        case "tt.make_range":
            return Integers(positions(kind.shape[0], corners)[None] + (operation.integer("start") or 0))
        case "tt.splat" | "tt.unsplat":
            return derived(arrays[0].reshape(-1, *(1,) * len(kind.shape)), *operands)
        case "tt.expand_dims":
            return derived(np.expand_dims(arrays[0], (operation.integer("axis") or 0) + 1), *operands)
        case "tt.trans":
            order = re.findall(r"\d+", operation.text.partition("i32:")[2].partition(">")[0])
            return derived(arrays[0].transpose(0, *(int(axis) + 1 for axis in order)), *operands)
        case "tt.reshape":
            return _reshape(operands[0], operation.operands[0].type.shape, kind.shape, corners)
        case "tt.reduce" | "tt.scan" if len(operands) == 1:
            return _fold(operation, operands[0], corners)
    return placeholder(kind)


def positions(length: int, corners: bool) -> Array:
    return np.array([0, length - 1], dtype=np.int64) if corners and length > 2 else np.arange(length)


def _constant(text: str, kind: Type) -> Integers:
    found = re.match(r"(?:\{.*\} )?(?:dense<)?(-?\d+|true|false)\b", text)
    if not found:
        return placeholder(kind)
    value = int({"true": "1", "false": "0"}.get(found[1], found[1]))
    return Integers(scalar(value).data.reshape((1,) * (len(kind.shape) + 1)))


def _reshape(operand: Integers, old: tuple[int, ...], new: tuple[int, ...], corners: bool) -> Integers:
    batch = len(operand.data)
    if not corners:
        return derived(np.broadcast_to(operand.data, (batch, *old)).reshape(batch, *new), operand)
    ends = operand.data.reshape(batch, -1)[:, [0, -1]]
    shape = [min(2, length) for length in new]
    count = int(np.prod(shape))
    return derived(ends[:, (np.arange(count) * 2) // count].reshape(batch, *shape), operand)


def _fold(operation: Operation, operand: Integers, corners: bool) -> Integers:
    steps = operation.body().operations
    if len(steps) != 2 or steps[0].name not in _FOLDS:
        return placeholder(operation.results[0].type)
    fold, axis = _FOLDS[steps[0].name], (operation.integer("axis") or 0) + 1
    length = operation.operands[0].type.shape[axis - 1]
    data = operand.data
    if data.shape[axis] == 1:
        data = np.repeat(data, len(positions(length, corners)), axis)
    result = fold.accumulate(data, axis) if operation.name == "tt.scan" else fold.reduce(data, axis)
    exact = operand.known and (not corners or length <= 2 or fold is not np.add)
    return Integers(result, exact, operand.loaded)
