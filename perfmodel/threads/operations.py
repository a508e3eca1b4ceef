"""Computes the arithmetic of a CUDA or HIP kernel's instructions, with numpy, for many threads at once.

A register is an int64 array of raw bits, with an entry for each thread. An instruction decodes its operands
into numbers of its own type, applies a function from `OPERATIONS`, and encodes the result as bits again. The
upper bits of a narrow value are not cleared when it is written. Decoding ignores them, where they matter.
The names of the operations are mostly those of NVIDIA's PTX.
"""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.floats import nearest_bfloat16
from perfmodel.analysis.integers import Array
from perfmodel.threads.code import Instruction, RegisterType

Numbers = NDArray[Any]
"""Decoded values: integers or floats of any width, or booleans."""

_LANES = 32
"""The threads in one of NVIDIA's warps."""

COMPARISONS: dict[str, Callable[..., Numbers]] = {
    "eq": np.equal,
    "ne": np.not_equal,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
}


def _select(if_set: Numbers, if_clear: Numbers, flag: Numbers) -> Numbers:
    return np.where(flag & 1, if_set, if_clear)


def _divide(dividend: Numbers, divisor: Numbers) -> Numbers:
    """Divide as C does: a quotient of integers is rounded towards zero. An integer over zero gives zero."""
    if dividend.dtype.kind == "f":
        return dividend / divisor
    magnitude = abs(dividend) // np.maximum(abs(divisor), 1)
    quotient: Numbers = np.sign(dividend) * np.sign(divisor) * magnitude
    return quotient


def _multiply_high(left: Numbers, right: Numbers, width_bits: Numbers) -> Numbers:
    """Return the upper half of a product of twice the width. A division by a constant compiles to this."""
    if width_bits.item() < 64:
        return np.asarray((left * right) >> width_bits)
    product = left.astype(object) * right.astype(object)  # Python's integers do not overflow.
    upper_half: Numbers = (product >> 64) % 2**64
    return upper_half.astype(np.uint64)


def _extract_bit_field(value: Numbers, start: Numbers, length: Numbers) -> Numbers:
    return (value >> start) & ((1 << length) - 1)


def _insert_bit_field(field: Numbers, value: Numbers, start: Numbers, length: Numbers) -> Numbers:
    field_mask = ((1 << length) - 1) << start
    return (value & ~field_mask) | ((field << start) & field_mask)


def _fragment_address(
    base: Numbers, stride_bytes: Numbers, lane: Numbers, row_bytes: Numbers, lane_bytes: Numbers
) -> Numbers:
    """Return where a lane's part of a matrix tile lies, given the tile's corner and its rows' stride."""
    rows = _LANES * lane_bytes // row_bytes
    column, row = np.divmod(lane, rows)
    address: Numbers = base + row * stride_bytes + column * lane_bytes
    return address


def _count_leading_zeros(value: Numbers, width_bits: Numbers) -> Numbers:
    _, bit_length = np.frexp(value)
    zeros: Numbers = width_bits - bit_length
    return zeros


def _count_set_bits(value: Numbers) -> Numbers:
    count = np.zeros_like(value)
    for bit in range(64):
        count = count + ((value >> bit) & 1)
    return count


def _permute_bytes(low: Numbers, high: Numbers, selectors: Numbers) -> Numbers:
    """Pick four of two words' eight bytes, each by four bits. The top one of those copies the byte's sign."""
    all_bytes = low | (high << 32)
    word: Numbers = np.zeros((), np.int64)
    for position in range(4):
        selector = selectors >> (4 * position)
        picked = (all_bytes >> (8 * (selector & 7))) & 0xFF
        word = word | (np.where(selector & 8, 0xFF * (picked >> 7), picked) << (8 * position))
    return word


def _nearest_tensor_float32(value: Numbers) -> Numbers:
    """Round float32 to the 19 bits of TF32. A tie goes away from zero."""
    nearest: Numbers = (value.view(np.uint32) + 0x1000) & np.uint32(0xFFFFE000)
    return nearest.view(np.float32)


OPERATIONS: dict[str, Callable[..., Numbers]] = {
    **COMPARISONS,
    "isnan": lambda left, right: np.isnan(left) | np.isnan(right),
    "isnumber": lambda left, right: ~(np.isnan(left) | np.isnan(right)),
    "mov": lambda value: value,
    "select": _select,
    # Arithmetic on integers and floats.
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "mul_high": _multiply_high,
    "mad": lambda left, right, addend: left * right + addend,
    "div": _divide,
    "rem": lambda left, right: left - _divide(left, right) * right,
    "neg": np.negative,
    "abs": np.abs,
    "min": np.fmin,
    "max": np.fmax,
    # Bits.
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "not": np.invert,
    "shl": np.left_shift,
    "shr": np.right_shift,
    "bfe": _extract_bit_field,
    "bfi": _insert_bit_field,
    "prmt": _permute_bytes,
    "clz": _count_leading_zeros,
    "popc": _count_set_bits,
    # Functions of floats.
    "copysign": lambda sign, magnitude: np.copysign(magnitude, sign),
    "pair": lambda high, low: np.stack(np.broadcast_arrays(low, high), axis=-1),
    "tf32": _nearest_tensor_float32,
    "rcp": lambda value: 1 / value,
    "sqrt": np.sqrt,
    "rsqrt": lambda value: value**-0.5,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "ex2": np.exp2,
    "lg2": np.log2,
    "exp": np.exp,
    "log": np.log,
    "floor": np.floor,
    "ceil": np.ceil,
    "rint": np.rint,
    "trunc": np.trunc,
    # The reader of PTX adds this one, for the matrix loads and stores of `wmma`.
    "fragment_address": _fragment_address,
}


def decode(bits: Array, kind: RegisterType) -> Numbers:
    """Read the bits of a register as numbers of a type. A pair's two floats get an axis of their own.

    A narrow integer is extended to 64 bits, and a bfloat16 to a float32.
    """
    letter, width, is_pair = kind
    if is_pair:
        return decode(np.stack([bits, bits >> (width // 2)], axis=-1), RegisterType(letter, width // 2))
    if letter == "bf":
        return (bits << 16).astype(np.int32).view(np.float32)
    if letter == "f":
        return bits.astype(f"i{width // 8}").view(f"f{width // 8}")
    if letter == "b":
        return bits
    if width == 64:
        return bits.view(np.uint64) if letter == "u" else bits
    if letter == "u":
        unsigned: Numbers = bits & (2**width - 1)
        return unsigned
    unused_bits = 64 - width
    return (bits << unused_bits) >> unused_bits  # Shifting back copies the sign bit.


def encode(numbers: Numbers, kind: RegisterType) -> Array:
    """Return the bits of a register that holds the numbers as a type. Floats are rounded to its width."""
    if kind.is_pair:
        half_width = kind.bits // 2
        halves = encode(numbers, RegisterType(kind.letter, half_width)) & (2**half_width - 1)
        pair: Array = halves[..., 0] | (halves[..., 1] << half_width)
        return pair
    if kind.letter == "bf":
        numbers = nearest_bfloat16(numbers.astype(np.float32)).view(np.int32) >> 16
    elif kind.letter == "f":
        size_bytes = kind.bits // 8
        numbers = numbers.astype(f"f{size_bytes}").view(f"i{size_bytes}")
    elif numbers.dtype.kind == "f" and kind.letter != "b" and kind.bits < 64:
        lowest = -(2 ** (kind.bits - 1)) if kind.letter == "s" else 0
        numbers = np.nan_to_num(numbers.astype(float)).clip(lowest, lowest + 2**kind.bits - 1)
    return numbers.astype(np.int64, copy=False)


def evaluate(instruction: Instruction, operands: Sequence[Array]) -> Array:
    """Return the bits of an instruction's result, given the bits of its operands."""
    numbers = [decode(operand, instruction.kind) for operand in operands]
    is_fused = instruction.operation == "mad" and instruction.kind.is_float
    if is_fused or instruction.rounding:  # The result must be rounded only once.
        numbers[0] = numbers[0].astype(np.float64)
    result = OPERATIONS[instruction.operation](*numbers)
    if instruction.passes_nan:
        result = result | OPERATIONS["isnan"](*numbers)
    if instruction.saturates:
        result = np.fmin(np.fmax(result, 0), 1)
    if instruction.rounding:
        result = _rounded_towards(instruction.rounding, result, instruction.result_kind)
    return encode(result, instruction.result_kind)


def _rounded_towards(direction: str, exact: Numbers, kind: RegisterType) -> Numbers:
    """Round floats `down`, `up` or `inward` to a type's width."""
    nearest = exact.astype(f"f{kind.bits // 8}")
    if direction == "down":
        return np.where(nearest > exact, np.nextafter(nearest, -np.inf), nearest)
    if direction == "up":
        return np.where(nearest < exact, np.nextafter(nearest, np.inf), nearest)
    return np.where(abs(nearest) > abs(exact), np.nextafter(nearest, 0), nearest)
