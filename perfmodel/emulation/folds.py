"""Computes Triton's reductions and scans, together called folds, for the emulator that runs on the CPU.

A fold has a body: a function that combines two elements. It may fold several tiles at once, as an argmax
folds values and indices. Interpreting the body is slow, so it is applied to whole arrays of pairs, and the
number of calls is the logarithm of the length. A reduction combines neighbours in a tree. A scan follows
Hillis and Steele (1986): in step k, each element is combined with the element 2**k places before it.

Tiles are int64 arrays with a leading axis for the programs that run together. A float is held as the bits of
a float64.
"""

from collections.abc import Callable

import numpy as np

from perfmodel.analysis.floats import as_bits, as_floats
from perfmodel.analysis.integers import Array
from perfmodel.emulation.operations import full_tile
from perfmodel.ir.syntax import Operation

_NUMPY_FOLDS: dict[str, np.ufunc] = {"arith.addf": np.add, "arith.maxnumf": np.fmax, "arith.minnumf": np.fmin}

Combine = Callable[[list[Array]], list[Array]]
"""A fold's body. It takes a flat array of left elements for each tile, then likewise the right ones."""


def fold(operation: Operation, operands: list[Array], combine: Combine) -> list[Array]:
    """Return the results of a `tt.reduce` or a `tt.scan`, one for each operand."""
    axis = (operation.integer("axis") or 0) + 1  # Axis 0 holds the programs.
    is_reversed = operation.word("reverse") == "true"
    direction = slice(None, None, -1 if is_reversed else 1)

    tile_type = operation.operands[0].type
    tiles = np.broadcast_arrays(*(full_tile(operand, tile_type) for operand in operands))
    sequences = [np.moveaxis(tile, axis, 0)[direction] for tile in tiles]
    if operation.name == "tt.reduce":
        return _reduce(operation, sequences, combine)
    scanned = _scan(operation, sequences, combine)
    return [np.moveaxis(sequence[direction], 0, axis) for sequence in scanned]


def _reduce(operation: Operation, sequences: list[Array], combine: Combine) -> list[Array]:
    """Reduce along the first axis, whose length is a power of two."""
    if function := _numpy_function(operation):
        return [as_bits(function.reduce(as_floats(sequences[0]), axis=0))]
    while len(sequences[0]) > 1:
        sequences = _combine_pairs(sequences, slice(0, None, 2), slice(1, None, 2), combine)
    return [sequence[0] for sequence in sequences]


def _scan(operation: Operation, sequences: list[Array], combine: Combine) -> list[Array]:
    """Compute an inclusive scan along the first axis."""
    if function := _numpy_function(operation):
        return [as_bits(function.accumulate(as_floats(sequences[0]), axis=0))]
    distance = 1
    while distance < len(sequences[0]):
        tails = _combine_pairs(sequences, slice(None, -distance), slice(distance, None), combine)
        sequences = [
            np.concatenate([sequence[:distance], tail])
            for sequence, tail in zip(sequences, tails, strict=True)
        ]
        distance *= 2
    return sequences


def _numpy_function(operation: Operation) -> np.ufunc | None:
    """Return numpy's function for a fold that is a plain sum, maximum or minimum of one tile of floats."""
    body = operation.body().operations
    is_single_step = len(body) == 2  # The step, and the return of its result.
    if is_single_step and len(operation.operands) == 1:
        return _NUMPY_FOLDS.get(body[0].name)
    return None


def _combine_pairs(sequences: list[Array], left: slice, right: slice, combine: Combine) -> list[Array]:
    """Combine each element of the slice `left` with its counterpart in the slice `right`."""
    left_elements = [sequence[left].ravel() for sequence in sequences]
    right_elements = [sequence[right].ravel() for sequence in sequences]
    results = combine([*left_elements, *right_elements])
    flat_shape = left_elements[0].shape
    result_shape = (-1, *sequences[0].shape[1:])
    return [np.broadcast_to(result, flat_shape).reshape(result_shape) for result in results]
