"""Reductions and scans, with any function that combines two elements."""

from collections.abc import Callable

import numpy as np

from perfmodel.analysis.floats import as_bits, as_floats
from perfmodel.analysis.integers import Array
from perfmodel.emulation.operations import whole
from perfmodel.ir.syntax import Operation

_FLOAT_FOLDS: dict[str, np.ufunc] = {"arith.addf": np.add, "arith.maxnumf": np.fmax, "arith.minnumf": np.fmin}

Combine = Callable[[list[Array]], list[Array]]
"""Takes flat arrays of the earlier elements of each operand, and then of the later ones."""


def fold(operation: Operation, operands: list[Array], combine: Combine) -> list[Array]:
    """Compute a `tt.reduce` as a tree of neighbours, or a `tt.scan` as Hillis and Steele (1986) do."""
    axis = (operation.integer("axis") or 0) + 1
    order = slice(None, None, -1 if operation.word("reverse") == "true" else 1)
    tiles = np.broadcast_arrays(*(whole(data, operation.operands[0].type) for data in operands))
    parts = [np.moveaxis(tile, axis, 0)[order] for tile in tiles]
    if operation.name == "tt.reduce":
        return _reduce(operation, parts, combine)
    return [np.moveaxis(part[order], 0, axis) for part in _scan(operation, parts, combine)]


def _reduce(operation: Operation, parts: list[Array], combine: Combine) -> list[Array]:
    if function := _plain_function(operation):
        return [as_bits(function.reduce(as_floats(parts[0]), axis=0))]
    while len(parts[0]) > 1:
        parts = _combined(parts, slice(0, None, 2), slice(1, None, 2), combine)
    return [part[0] for part in parts]


def _scan(operation: Operation, parts: list[Array], combine: Combine) -> list[Array]:
    if function := _plain_function(operation):
        return [as_bits(function.accumulate(as_floats(parts[0]), axis=0))]
    step = 1
    while step < len(parts[0]):
        joined = _combined(parts, slice(None, -step), slice(step, None), combine)
        parts = [np.concatenate([part[:step], new]) for part, new in zip(parts, joined, strict=True)]
        step *= 2
    return parts


def _plain_function(operation: Operation) -> np.ufunc | None:
    """Return numpy's function for a fold whose body is one operation on floats."""
    steps = operation.body().operations
    return _FLOAT_FOLDS.get(steps[0].name) if len(steps) == 2 and len(operation.operands) == 1 else None


def _combined(parts: list[Array], earlier: slice, later: slice, combine: Combine) -> list[Array]:
    flat = [part[side].ravel() for side in (earlier, later) for part in parts]
    shape = (-1, *parts[0].shape[1:])
    return [np.broadcast_to(data, flat[0].shape).reshape(shape) for data in combine(flat)]
