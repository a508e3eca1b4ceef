"""What the instructions that steer addresses and branches compute. A register is an array of 64 bits."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.threads.code import Instruction, Kind

COMPARISONS: dict[str, Callable[..., Any]] = {
    **{"eq": np.equal, "ne": np.not_equal, "lt": np.less},
    **{"le": np.less_equal, "gt": np.greater, "ge": np.greater_equal},
}


def _divide(left: Any, right: Any) -> Any:
    if left.dtype.kind == "f":
        return left / right
    return np.sign(left) * np.sign(right) * (abs(left) // np.maximum(abs(right), 1))


def _high_half(left: Any, right: Any, bits: Any) -> Any:
    """Dividing by a constant compiles to this."""
    if bits.item() < 64:
        return left * right >> bits
    return np.frompyfunc(lambda one, other: (one * other >> 64) % 2**64, 2, 1)(
        left.astype(object), right.astype(object)
    ).astype(np.uint64)


def _bit_field(value: Any, start: Any, length: Any) -> Any:
    return (value >> start) & ((1 << length) - 1)


def _with_bit_field(field: Any, value: Any, start: Any, length: Any) -> Any:
    mask = ((1 << length) - 1) << start
    return value & ~mask | (field << start) & mask


def _fragment_address(base: Any, stride_bytes: Any, lane: Any, row_bytes: Any, lane_bytes: Any) -> Any:
    """Where a lane's part of a tile lies, when a warp moves the tile by its corner and its stride."""
    column, row = np.divmod(lane, 32 * lane_bytes // row_bytes)
    return base + row * stride_bytes + column * lane_bytes


OPERATIONS: dict[str, Callable[..., Any]] = {
    **COMPARISONS,
    **{"add": np.add, "sub": np.subtract, "mul": np.multiply, "neg": np.negative, "abs": np.abs},
    **{"min": np.minimum, "max": np.maximum, "div": _divide, "mul_high": _high_half},
    **{"and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor, "not": np.invert},
    **{"shl": np.left_shift, "shr": np.right_shift, "bfe": _bit_field, "bfi": _with_bit_field},
    **{"sqrt": np.sqrt, "sin": np.sin, "cos": np.cos, "tanh": np.tanh, "ex2": np.exp2, "lg2": np.log2},
    **{"exp": np.exp, "log": np.log, "floor": np.floor, "ceil": np.ceil, "rint": np.rint, "trunc": np.trunc},
    "mov": lambda value: value,
    "mad": lambda left, right, addend: left * right + addend,
    "rem": lambda left, right: left - _divide(left, right) * right,
    "rcp": lambda value: 1 / value,
    "rsqrt": lambda value: value**-0.5,
    "select": lambda chosen, other, flag: np.where(flag & 1, chosen, other),
    "isnan": lambda left, right: np.isnan(left + right),
    "clz": lambda value, bits: bits - np.frexp(value)[1],
    "popc": lambda value: sum((value >> bit) & 1 for bit in range(64)),
    "fragment_address": _fragment_address,
}


def decode(bits: Array, kind: Kind) -> Any:
    letter, width = kind
    if letter == "f":
        return bits.astype(f"i{width // 8}").view(f"f{width // 8}")
    if letter == "b" or width == 64:
        return bits.view(np.uint64) if letter == "u" else bits
    return bits & (2**width - 1) if letter == "u" else bits << (64 - width) >> (64 - width)


def encode(value: Any, kind: Kind) -> Array:
    if kind.letter == "f":
        value = value.astype(f"f{kind.bits // 8}").view(f"i{kind.bits // 8}")
    bits: Array = value.astype(np.int64, copy=False)
    return bits


def evaluate(instruction: Instruction, operands: Sequence[Array]) -> Array:
    values = (decode(operand, instruction.kind) for operand in operands)
    return encode(OPERATIONS[instruction.operation](*values), instruction.result_kind)
