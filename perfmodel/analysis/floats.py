"""Elementwise operations on floats. A float of any width is held as the bits of a float64, in an int64."""

import math
import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from perfmodel.analysis import integers
from perfmodel.analysis.integers import Array
from perfmodel.ir.syntax import IRError, Operation, Type

_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide, "remf": np.fmod},
    **{"maxnumf": np.fmax, "minnumf": np.fmin, "maximumf": np.maximum, "minimumf": np.minimum},
    **{"negf": np.negative, "absf": np.abs, "clampf": np.clip, "pow": np.power},
    **{"precise_divf": np.divide, "approx_divf": np.divide, "precise_sqrt": np.sqrt},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "tanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "floor", "ceil", "rint", "trunc")},
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "nearbyint": np.rint,
    **dict.fromkeys(("extf", "truncf", "fp_to_fp"), np.asarray),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "fma": lambda x, y, z: x * y + z,
}
_NUMPY_FLOATS: dict[str, Any] = {"f16": np.float16, "f32": np.float32, "bf16": np.float32, "f64": np.float64}


def as_floats(bits: Array) -> Any:
    return bits.view(np.float64)


def as_bits(floats: Any) -> Array:
    return np.asarray(floats, dtype=np.float64).view(np.int64)


def within_range(values: Array, kind: Type) -> Array:
    """Make floats overflow to infinity, and underflow to zero, as they do at their own width."""
    if not kind.is_float or kind.element not in _NUMPY_FLOATS:
        return values
    limits = np.finfo(_NUMPY_FLOATS[kind.element])
    floats = as_floats(values)
    floats = np.where(abs(floats) > float(limits.max), floats * np.inf, floats)
    return as_bits(np.where(abs(floats) < float(limits.smallest_subnormal), 0.0, floats))


def evaluate(operation: Operation, operands: list[Array]) -> Array | None:
    """The result of arithmetic on floats, a comparison, a constant or a conversion. None for any other."""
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
def function_of(operation: Operation) -> Callable[..., Any] | None:
    """The function of floats that it is, by its own name or by that of the library routine that it calls."""
    name = routine_of(operation) or operation.name.partition(".")[2]
    floats = all(value.type.is_float for value in (*operation.operands, *operation.results))
    return _FLOAT_FUNCTIONS.get(name) if floats else None


def routine_of(operation: Operation) -> str:
    """Return the routine of NVIDIA's or AMD's library that an operation calls, such as `exp`, if any."""
    routine = re.fullmatch(r"__(?:nv|ocml)_(?:fast_)?(\w+?)(?:f|_f\d+)?", operation.word("symbol"))
    return routine[1] if routine else ""


def _compare(predicate: str, left: Any, right: Any) -> Array:
    unordered = np.isnan(left) | np.isnan(right)
    holds = (
        integers.COMPARISONS[predicate[1:]](left, right) if predicate[1:] in integers.COMPARISONS else None
    )
    if holds is None:
        holds = unordered if predicate == "uno" else ~unordered
    return np.where(unordered, predicate.startswith("u"), holds).astype(np.int64)


def bitcast(values: Array, source: Type, kind: Type) -> Array:
    element = (source if source.is_float else kind).element
    if element not in _NUMPY_FLOATS:
        raise IRError(f"the bits of {element} cannot be emulated")
    floats, shift = np.dtype(_NUMPY_FLOATS[element]), 16 * (element == "bf16")
    if source.is_float:
        return np.asarray(as_floats(values).astype(floats).view(f"i{floats.itemsize}") >> shift, np.int64)
    return as_bits((values << shift).astype(f"i{floats.itemsize}").view(floats))


def _constant(text: str, kind: Type) -> Array:
    found = re.match(r"(?:\{.*\} )?(?:dense<)?([-+.\w]+)", text)
    if not found:
        raise IRError(f"cannot read the constant {text}")
    shape = (1,) * (len(kind.shape) + 1)
    if found[1].startswith("0x"):  # Infinities and NaNs are printed as their bits.
        return bitcast(integers.scalar(int(found[1], 16)).data.reshape(shape), Type((), "i64"), kind)
    return as_bits(np.full(shape, float(found[1])))
