"""The value of each operation that touches no memory and has no region.

Every value is an array of int64 with a leading axis, as in `perfmodel.analysis.integers`. A float of any
width is held as the bits of a float64 and never rounded, so the order of a sum hardly matters.
"""

import zlib
from typing import Any

import numpy as np

from perfmodel.analysis import floats, integers
from perfmodel.analysis.floats import as_bits, as_floats, bitcast
from perfmodel.analysis.integers import Array, Integers, unsigned
from perfmodel.ir.syntax import IRError, Operation, Type

_SERIAL_PRODUCT = 2**18
_OPAQUE = ("math.", "tt.extern_elementwise", "tt.elementwise_inline_asm")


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
    return (
        operation.name.startswith(_OPAQUE)
        and operation.name != "math.absi"
        and not floats.function_of(operation)
    )


def compute(operation: Operation, operands: list[Array]) -> list[Array]:
    """Raises IRError for an operation that is not known."""
    name, kind = operation.name, operation.results[0].type
    source = operation.operands[0].type if operands else kind
    if (values := floats.evaluate(operation, operands)) is not None:
        return [wrapped(values, kind)]
    if is_opaque(operation):
        return _made_up(operation, operands)
    match name:
        case "ub.poison":
            return [np.zeros((1,) * (len(kind.shape) + 1), dtype=np.int64)]
        case "ttg.convert_layout":
            return operands
        case "tt.bitcast" | "arith.bitcast" if source.is_float != kind.is_float:
            return [bitcast(operands[0], source, kind)]
        case "tt.mulhiui" if kind.bits == 32:
            return [wrapped(unsigned(operands[0], kind) * unsigned(operands[1], kind) >> np.uint64(32), kind)]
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
