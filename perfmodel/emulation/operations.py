"""The value of each operation that touches no memory and has no region.

Every value is an array of int64 with a leading axis, as in `perfmodel.analysis.integers`. A float of any
width is held as the bits of a float64 and never rounded, so the order of a sum hardly matters.
"""

import math
import re
import zlib
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np

from perfmodel.analysis import integers
from perfmodel.analysis.integers import Array, Integers
from perfmodel.ir.syntax import IRError, Operation, Type

_FLOAT_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{"addf": np.add, "subf": np.subtract, "mulf": np.multiply, "divf": np.divide, "remf": np.fmod},
    **{"maxnumf": np.fmax, "minnumf": np.fmin, "maximumf": np.maximum, "minimumf": np.minimum},
    **{"negf": np.negative, "absf": np.abs, "clampf": np.clip, "pow": np.power},
    **{"precise_divf": np.divide, "precise_sqrt": np.sqrt},
    **{name: getattr(np, name) for name in ("exp", "exp2", "expm1", "log", "log2", "log1p", "sqrt", "tanh")},
    **{name: getattr(np, name) for name in ("sin", "cos", "floor", "ceil", "rint")},
    **dict.fromkeys(("extf", "truncf", "fp_to_fp"), np.asarray),
    "rsqrt": lambda x: 1 / np.sqrt(x),
    "erf": np.vectorize(math.erf, otypes=[float]),
    "fma": lambda x, y, z: x * y + z,
}
_SERIAL_PRODUCT = 2**18
_OPAQUE = ("math.", "tt.extern_elementwise", "tt.elementwise_inline_asm")
_NUMPY_FLOATS = {"f16": np.float16, "f32": np.float32, "bf16": np.float32, "f64": np.float64}


def as_floats(bits: Array) -> Any:
    return bits.view(np.float64)


def as_bits(floats: Any) -> Array:
    return np.asarray(floats, dtype=np.float64).view(np.int64)


def wrapped(values: Any, kind: Type) -> Array:
    """Integers overflow as they do at their own width."""
    if kind.pointer or kind.is_float or kind.bits == 64:
        return np.asarray(values, dtype=np.int64)
    narrow = values & 1 if kind.bits == 1 else values.astype(f"i{kind.element_bytes}")
    return np.asarray(narrow, dtype=np.int64)


def whole(values: Array, kind: Type) -> Array:
    return np.broadcast_to(values, (len(values), *kind.shape))


def is_opaque(operation: Operation) -> bool:
    """Whether a made-up function stands for it. That keeps equal inputs equal, but no other identity."""
    return operation.name.startswith(_OPAQUE) and operation.name != "math.absi" and not _function(operation)


def compute(operation: Operation, operands: list[Array]) -> list[Array]:
    """Raises IRError for an operation that is not known."""
    name, kind = operation.name, operation.results[0].type
    source = operation.operands[0].type if operands else kind
    if function := _function(operation):
        return [as_bits(function(*map(as_floats, operands)))]
    if is_opaque(operation):
        return _made_up(operation, operands)
    match name:
        case "arith.constant" if kind.is_float:
            return [_float_constant(operation.text, kind)]
        case "ub.poison":
            return [np.zeros((1,) * (len(kind.shape) + 1), dtype=np.int64)]
        case "ttg.convert_layout":
            return operands
        case "arith.cmpf":
            return [_compare_floats(operation.keyword, *map(as_floats, operands))]
        case "arith.sitofp" | "arith.uitofp":
            return [as_bits(_unsigned(operands[0], source) if name == "arith.uitofp" else operands[0])]
        case "arith.fptosi" | "arith.fptoui":
            return [wrapped(as_floats(operands[0]).astype(np.int64), kind)]
        case "tt.bitcast" | "arith.bitcast" if source.is_float != kind.is_float:
            return [bitcast(operands[0], source, kind)]
        case "tt.mulhiui" if kind.bits == 32:
            return [
                wrapped(_unsigned(operands[0], kind) * _unsigned(operands[1], kind) >> np.uint64(32), kind)
            ]
        case "arith.shrui" if kind.bits == 64:
            return [(operands[0].view(np.uint64) >> operands[1].view(np.uint64)).view(np.int64)]
        case "tt.dot":
            left, right, total = _whole_operands(operation, operands)
            if kind.is_float:
                return [as_bits(_product(as_floats(left), as_floats(right)) + as_floats(total))]
            return [wrapped(_product(left.astype(float), right.astype(float)).astype(np.int64) + total, kind)]
        case "tt.join":
            return [np.stack(_whole_operands(operation, operands), axis=-1)]
        case "tt.split":
            return list(np.moveaxis(whole(operands[0], source), -1, 0))
        case "tt.cat":
            return [np.concatenate(_whole_operands(operation, operands), axis=1)]
        case "tt.gather":
            table, indices = _whole_operands(operation, operands)
            return [np.take_along_axis(table, indices, int(operation.integer("axis") or 0) + 1)]
        case "tt.histogram":
            values, *masks = _whole_operands(operation, operands)
            counted = (values >= 0) & (values < kind.elements) & (masks[0] != 0 if masks else True)
            return [np.bincount(values[counted], minlength=kind.elements)[None]]
    result = integers.evaluate(operation, list(map(Integers, operands)), corners=False)
    if not result.known:
        raise IRError(f"{name} cannot be emulated")
    return [wrapped(result.data, kind) if name.startswith("arith.") else result.data]


@lru_cache(maxsize=4096)
def _function(operation: Operation) -> Callable[..., Any] | None:
    """The function of floats that it is, by its own name or by that of the library routine that it calls."""
    name = operation.name.partition(".")[2]
    if routine := re.fullmatch(r"__(?:nv|ocml)_(?:fast_)?(\w+?)(?:f|_f\d+)?", operation.word("symbol")):
        name = routine[1]
    floats = all(value.type.is_float for value in (*operation.operands, *operation.results))
    return _FLOAT_FUNCTIONS.get(name) if floats else None


def _made_up(operation: Operation, operands: list[Array]) -> list[Array]:
    """A smooth function of all the operands."""
    mixed: Any = zlib.crc32((operation.name + operation.word("symbol")).encode()) % 7
    for weight, (value, data) in enumerate(zip(operation.operands, operands, strict=True), 1):
        mixed = mixed + weight * (as_floats(data) if value.type.is_float else data)
    waves = (1.5 + np.sin(mixed + phase) for phase in range(len(operation.results)))
    return [
        as_bits(wave) if result.type.is_float else wrapped((40 * wave).astype(np.int64), result.type)
        for wave, result in zip(waves, operation.results, strict=True)
    ]


def _product(left: Any, right: Any) -> Any:
    """In strips of rows that BLAS leaves to one thread. Its threads would spin against other compilers'."""
    rows = max(1, min(left.shape[-2], _SERIAL_PRODUCT // (right.shape[-2] * right.shape[-1])))
    strips = np.ascontiguousarray(left).reshape(*left.shape[:-2], -1, rows, left.shape[-1])
    return (strips @ np.ascontiguousarray(right)[..., None, :, :]).reshape(*left.shape[:-1], -1)


def _whole_operands(operation: Operation, operands: list[Array]) -> list[Array]:
    return [whole(data, value.type) for value, data in zip(operation.operands, operands, strict=True)]


def _unsigned(values: Array, kind: Type) -> Any:
    return values.view(np.uint64) & np.uint64(2**kind.bits - 1)


def _compare_floats(predicate: str, left: Any, right: Any) -> Array:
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


def _float_constant(text: str, kind: Type) -> Array:
    found = re.match(r"(?:\{.*\} )?(?:dense<)?([-+.\w]+)", text)
    if not found:
        raise IRError(f"cannot read the constant {text}")
    shape = (1,) * (len(kind.shape) + 1)
    if found[1].startswith("0x"):  # Infinities and NaNs are printed as their bits.
        return bitcast(integers.scalar(int(found[1], 16)).data.reshape(shape), Type((), "i64"), kind)
    return as_bits(np.full(shape, float(found[1])))
