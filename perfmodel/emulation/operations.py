"""The value of each operation that touches no memory and has no region.

Every value is an array of int64 with a leading axis, as in `perfmodel.analysis.integers`. A float of any
width is held as the bits of a float64 and never rounded, so the order of a sum hardly matters.
"""

import zlib
from functools import lru_cache
from typing import Any

import numpy as np

from perfmodel.analysis import floats, integers
from perfmodel.analysis.floats import as_bits, as_floats, bitcast
from perfmodel.analysis.integers import Array, Integers, unsigned, wrapped
from perfmodel.ir.syntax import IRError, Operation, Type

_SERIAL_PRODUCT = 2**18
_OPAQUE = ("math.", "tt.extern_elementwise", "tt.elementwise_inline_asm")


def whole(values: Array, kind: Type) -> Array:
    return np.broadcast_to(values, (len(values), *kind.shape))


@lru_cache(maxsize=4096)
def is_opaque(operation: Operation) -> bool:
    """Return whether a made-up function stands for the operation. Equal inputs then give equal results."""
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
            axis = (operation.integer("axis") or 0) + 1
            return [np.take_along_axis(table, indices.clip(0, table.shape[axis] - 1), axis)]
        case "tt.histogram":
            values, *masks = _whole_operands(operation, operands)
            counted = (values >= 0) & (values < kind.elements) & (masks[0] != 0 if masks else True)
            rows = zip(values, counted, strict=True)
            return [np.stack([np.bincount(row[kept], minlength=kind.elements) for row, kept in rows])]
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
    programs = max(map(len, operands))
    pairs = zip(operation.operands, operands, strict=True)
    return [np.broadcast_to(data, (programs, *value.type.shape)) for value, data in pairs]
