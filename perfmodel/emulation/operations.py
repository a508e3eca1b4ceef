"""Computes, for the emulator, each operation of Triton IR that touches no memory and holds no other code.

Every value is an int64 array. Its leading axis has a row for each of the programs that run together, or one
row that all of them share. Any other axis along which the value is constant may have length 1 too. A float of
any width is held as the bits of a float64 and never rounded, so the order of a sum hardly matters.

Elementwise arithmetic is shared with the analysis, in `perfmodel.analysis`. This module adds what only a full
run needs, such as matrix products and gathers.
"""

import zlib
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis import floats, integers
from perfmodel.analysis.floats import as_bits, as_floats, bitcast
from perfmodel.analysis.integers import Array, Integers, unsigned, wrapped
from perfmodel.ir.syntax import IRError, Operation, Type

Floats = NDArray[np.float64]
RuntimeValue: TypeAlias = Any
"""An `Array`, or a `Descriptor` if the IR's type says so, or None if a partial run did not compute it."""

_SERIAL_PRODUCT = 2**18
"""The most multiplications in a matrix product that BLAS leaves to one thread."""
_FUNCTION_CALLS = ("math.", "tt.extern_elementwise", "tt.elementwise_inline_asm")
"""The beginnings of the names of operations that may call a function which the emulator lacks."""
_MADE_UP_PHASES = 7
"""How many different made-up functions there are."""
_MADE_UP_OFFSET = 1.5
"""Added to a sine, so that made-up results are positive."""
_MADE_UP_INTEGER_SCALE = 40


def full_tile(values: Array, tile_type: Type) -> Array:
    """Broadcast values to the whole shape of their type. The leading axis stays as it is."""
    return np.broadcast_to(values, (len(values), *tile_type.shape))


@lru_cache(maxsize=4096)
def is_opaque(operation: Operation) -> bool:
    """Return whether the operation is a function that the emulator lacks, so that a made-up one is used."""
    return (
        operation.name.startswith(_FUNCTION_CALLS)
        and operation.name != "math.absi"
        and not floats.function_of(operation)
    )


def compute(operation: Operation, operands: list[Array]) -> list[Array]:
    """Return the operation's results. Raises IRError for an operation that is not known."""
    name = operation.name
    result_type = operation.results[0].type
    source_type = operation.operands[0].type if operands else result_type

    float_result = floats.evaluate(operation, operands)
    if float_result is not None:
        return [wrapped(float_result, result_type)]
    if is_opaque(operation):
        return _made_up_results(operation, operands)

    match name:
        case "ub.poison":
            return [np.zeros((1,) * (len(result_type.shape) + 1), dtype=np.int64)]
        case "ttg.convert_layout":
            return operands
        case "tt.bitcast" | "arith.bitcast" if source_type.is_float != result_type.is_float:
            return [bitcast(operands[0], source_type, result_type)]
        case "tt.mulhiui" if result_type.bits == 32:
            product = unsigned(operands[0], result_type) * unsigned(operands[1], result_type)
            return [wrapped(product >> np.uint64(32), result_type)]
        case "arith.shrui" if result_type.bits == 64:
            shifted = operands[0].view(np.uint64) >> operands[1].view(np.uint64)
            return [shifted.view(np.int64)]
        case "tt.dot":
            return [_dot(operation, operands)]
        case "tt.join":
            return [np.stack(_full_operands(operation, operands), axis=-1)]
        case "tt.split":
            return list(np.moveaxis(full_tile(operands[0], source_type), -1, 0))
        case "tt.cat":
            return [np.concatenate(_full_operands(operation, operands), axis=1)]
        case "tt.gather":
            return [_gather(operation, operands)]
        case "tt.histogram":
            return [_histogram(operation, operands)]

    result = integers.evaluate(operation, list(map(Integers, operands)), corners=False)
    if not result.known:
        raise IRError(f"{name} cannot be emulated")
    if name.startswith("arith."):
        return [wrapped(result.data, result_type)]
    return [result.data]


def _made_up_results(operation: Operation, operands: list[Array]) -> list[Array]:
    """Stand in for an unknown function with a sine of a weighted sum of its operands.

    Equal inputs give equal results, and the results are smooth. That is enough to compare two runs.
    """
    function_name = operation.name + operation.word("symbol")
    angle: Floats = np.array(zlib.crc32(function_name.encode()) % _MADE_UP_PHASES)
    for weight, (operand, data) in enumerate(zip(operation.operands, operands, strict=True), start=1):
        numbers = as_floats(data) if operand.type.is_float else data
        angle = angle + weight * numbers

    results = []
    for phase, result in enumerate(operation.results):
        wave = _MADE_UP_OFFSET + np.sin(angle + phase)
        if result.type.is_float:
            results.append(as_bits(wave))
        else:
            results.append(wrapped((_MADE_UP_INTEGER_SCALE * wave).astype(np.int64), result.type))
    return results


def _dot(operation: Operation, operands: list[Array]) -> Array:
    """Return `left @ right + accumulator`. Integers are multiplied as floats, for which numpy uses BLAS."""
    result_type = operation.results[0].type
    left, right, accumulator = _full_operands(operation, operands)
    if result_type.is_float:
        return as_bits(_matrix_product(as_floats(left), as_floats(right)) + as_floats(accumulator))
    product = _matrix_product(left.astype(float), right.astype(float))
    return wrapped(product.astype(np.int64) + accumulator, result_type)


def _matrix_product(left: Floats, right: Floats) -> Floats:
    """Multiply in strips of rows that are small enough for BLAS to use one thread.

    Several compiler processes emulate at once, and their BLAS threads would spin against each other.
    """
    *batch_shape, rows, inner_length = left.shape
    multiplications_per_row = right.shape[-2] * right.shape[-1]
    strip_rows = max(1, min(rows, _SERIAL_PRODUCT // multiplications_per_row))
    strips = np.ascontiguousarray(left).reshape(*batch_shape, -1, strip_rows, inner_length)
    products = strips @ np.ascontiguousarray(right)[..., None, :, :]
    return products.reshape(*batch_shape, rows, -1)


def _gather(operation: Operation, operands: list[Array]) -> Array:
    """Pick elements of a tile by index. An index that is out of range takes the nearest end."""
    table, indices = _full_operands(operation, operands)
    axis = (operation.integer("axis") or 0) + 1  # Axis 0 holds the programs.
    return np.take_along_axis(table, indices.clip(0, table.shape[axis] - 1), axis)


def _histogram(operation: Operation, operands: list[Array]) -> Array:
    """Count each program's values by bin. Values that are masked or that have no bin are left out."""
    bins = operation.results[0].type.elements
    values, *masks = _full_operands(operation, operands)
    is_counted = (values >= 0) & (values < bins)
    if masks:
        is_counted = is_counted & (masks[0] != 0)
    rows = zip(values, is_counted, strict=True)
    return np.stack([np.bincount(row[counted], minlength=bins) for row, counted in rows])


def _full_operands(operation: Operation, operands: list[Array]) -> list[Array]:
    """Broadcast each operand to the whole shape of its type, and all to the same number of programs."""
    programs = max(map(len, operands))
    typed_operands = zip(operation.operands, operands, strict=True)
    return [np.broadcast_to(data, (programs, *operand.type.shape)) for operand, data in typed_operands]
