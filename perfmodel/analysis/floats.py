"""Evaluates the elementwise float operations of Triton IR with numpy.

The analysis uses this where floats decide an address, and the emulator uses it for all of a kernel's
floats. Both keep every value in an array of int64, whose first axis is the program (one instance of the
kernel). So a float of any width is held as the bits of a float64: `as_floats` and `as_bits` convert.
Arithmetic is done in float64 and is not rounded to the IR's type.
"""

import math
import re
from collections.abc import Callable
from functools import lru_cache

import numpy as np
from numpy.typing import ArrayLike, NDArray

from perfmodel.analysis import integers
from perfmodel.analysis.integers import Array
from perfmodel.ir.syntax import IRError, Operation, Type

Floats = NDArray[np.float64]
FloatFunction = Callable[..., Floats]

# By the name of an operation without its dialect, or of a library routine.
_FLOAT_FUNCTIONS: dict[str, FloatFunction] = {
    "addf": np.add,
    "subf": np.subtract,
    "mulf": np.multiply,
    "fma": lambda x, y, z: x * y + z,
    "divf": np.divide,
    "precise_divf": np.divide,
    "approx_divf": np.divide,
    "remf": np.fmod,
    "negf": np.negative,
    "absf": np.abs,
    # The first two ignore a NaN, and the next two pass it on.
    "maxnumf": np.fmax,
    "minnumf": np.fmin,
    "maximumf": np.maximum,
    "minimumf": np.minimum,
    "clampf": np.clip,
    "pow": np.power,
    "sqrt": np.sqrt,
    "precise_sqrt": np.sqrt,
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "exp": np.exp,
    "exp2": np.exp2,
    "expm1": np.expm1,
    "log": np.log,
    "log2": np.log2,
    "log1p": np.log1p,
    "sin": np.sin,
    "cos": np.cos,
    "tanh": np.tanh,
    "erf": np.vectorize(math.erf, otypes=[float]),
    "floor": np.floor,
    "ceil": np.ceil,
    "trunc": np.trunc,
    "rint": np.rint,
    "nearbyint": np.rint,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),  # Halves go away from zero.
    # A change of width leaves the float64 as it is.
    "extf": np.asarray,
    "truncf": np.asarray,
    "fp_to_fp": np.asarray,
}
# numpy has no bf16. A bf16 is the upper half of a float32, and has the same range.
_NUMPY_FLOATS = {"f16": "float16", "bf16": "float32", "f32": "float32", "f64": "float64"}
_BF16_SHIFT = 16


def as_floats(bits: Array) -> Floats:
    """Return the floats that an array of bits holds."""
    return bits.view(np.float64)


def as_bits(floats: ArrayLike) -> Array:
    """Convert numbers to float64, and return their bits."""
    return np.asarray(floats, dtype=np.float64).view(np.int64)


def within_range(values: Array, kind: Type) -> Array:
    """Make floats overflow to infinity, and underflow to zero, as they do in the type `kind`."""
    if not kind.is_float or kind.element not in _NUMPY_FLOATS:
        return values
    limits = np.finfo(_NUMPY_FLOATS[kind.element])
    floats = as_floats(values)
    floats = np.where(abs(floats) > float(limits.max), floats * np.inf, floats)
    floats = np.where(abs(floats) < float(limits.smallest_subnormal), 0.0, floats)
    return as_bits(floats)


def rounded(values: Array, kind: Type) -> Array:
    """Round floats to the nearest that the type `kind` holds. Raises IRError for a type of 8 bits."""
    if not kind.is_float or kind.bits == 64:
        return values
    if kind.element not in _NUMPY_FLOATS:
        raise IRError(f"the rounding of {kind.element} cannot be emulated")
    narrow = as_floats(values).astype(_NUMPY_FLOATS[kind.element])
    return as_bits(nearest_bfloat16(narrow) if kind.element == "bf16" else narrow)


def nearest_bfloat16(singles: NDArray[np.float32]) -> NDArray[np.float32]:
    """Round float32 to its upper half. A tie goes to the even neighbour."""
    bits = singles.view(np.uint32)
    is_odd = (bits >> _BF16_SHIFT) & 1
    nearest = ((bits + 0x7FFF + is_odd) & np.uint32(0xFFFF0000)).view(np.float32)
    return np.where(np.isnan(singles), np.float32("nan"), nearest)


def as_tensor_float32(floats: NDArray[np.floating]) -> NDArray[np.float32]:
    """Drop the 13 low bits of float32, which a tensor core ignores in a product in TF32."""
    return (floats.astype(np.float32).view(np.uint32) & np.uint32(0xFFFFE000)).view(np.float32)


def evaluate(operation: Operation, operands: list[Array]) -> Array | None:
    """Compute a float function, constant, comparison or conversion. Return None for any other operation."""
    if function := function_of(operation):
        return as_bits(function(*map(as_floats, operands)))
    match operation.name:
        case "arith.constant" if operation.results[0].type.is_float:
            return _constant(operation.text, operation.results[0].type)
        case "arith.cmpf":
            return _compare(operation.keyword, *map(as_floats, operands))
        case "arith.sitofp":
            return as_bits(operands[0])
        case "arith.uitofp":
            return as_bits(integers.unsigned(operands[0], operation.operands[0].type))
        case "arith.fptosi" | "arith.fptoui":
            return np.asarray(as_floats(operands[0]).astype(np.int64))
    return None


@lru_cache(maxsize=4096)
def function_of(operation: Operation) -> FloatFunction | None:
    """Return numpy's function for an operation from floats to floats, or None if there is none."""
    if not all(value.type.is_float for value in (*operation.operands, *operation.results)):
        return None
    name = routine_of(operation) or operation.name.partition(".")[2]
    return _FLOAT_FUNCTIONS.get(name)


def routine_of(operation: Operation) -> str:
    """Return the routine of NVIDIA's or AMD's library that an operation calls, such as `exp`, or ""."""
    routine = re.fullmatch(r"__(?:nv|ocml)_(?:fast_)?(\w+?)(?:f|_f\d+)?", operation.word("symbol"))
    return routine[1] if routine else ""


def from_words(words: Array, kind: Type) -> Array:
    """Turn the integers that memory holds into values of the type `kind`."""
    return bitcast(words, Type((), f"i{kind.bits}"), kind) if kind.is_float else words


def to_words(values: Array, kind: Type) -> Array:
    """Turn values of the type `kind` into the integers that memory holds."""
    return bitcast(values, kind, Type((), f"i{kind.bits}")) if kind.is_float else values


def bitcast(values: Array, source: Type, kind: Type) -> Array:
    """Reinterpret floats as integers of the same width, or the reverse, from type `source` to type `kind`."""
    element = source.element if source.is_float else kind.element
    if element not in _NUMPY_FLOATS:
        raise IRError(f"the bits of {element} cannot be emulated")
    float_dtype = np.dtype(_NUMPY_FLOATS[element])
    integer_dtype = f"i{float_dtype.itemsize}"
    shift = _BF16_SHIFT if element == "bf16" else 0
    if source.is_float:
        narrow_bits = as_floats(values).astype(float_dtype).view(integer_dtype)
        return np.asarray(narrow_bits >> shift, np.int64)
    narrow_bits = (values << shift).astype(integer_dtype)
    return as_bits(narrow_bits.view(float_dtype))


def _compare(predicate: str, left: Floats, right: Floats) -> Array:
    """Compare floats by one of MLIR's predicates, such as `olt` or `une`.

    The first letter gives the answer where either side is NaN: false for `o` (ordered), and true for `u`.
    The predicates `ord` and `uno` test only for NaN.
    """
    has_nan = np.isnan(left) | np.isnan(right)
    relation = predicate[1:]
    if relation in integers.COMPARISONS:
        holds = integers.COMPARISONS[relation](left, right)
    elif predicate == "uno":
        holds = has_nan
    else:
        holds = ~has_nan
    return np.where(has_nan, predicate.startswith("u"), holds).astype(np.int64)


def _constant(text: str, kind: Type) -> Array:
    """Read a constant such as `1.5` or `dense<1.5>`, as an array whose axes all have length 1."""
    match = re.match(r"(?:\{.*\} )?(?:dense<)?([-+.\w]+)", text)
    if not match:
        raise IRError(f"cannot read the constant {text}")
    literal = match[1]
    shape = integers.uniform_shape(kind)
    if literal.startswith("0x"):  # Infinities and NaNs are printed as their bits.
        bits = integers.scalar(int(literal, 16)).data.reshape(shape)
        return bitcast(bits, Type((), "i64"), kind)
    return as_bits(np.full(shape, float(literal)))
