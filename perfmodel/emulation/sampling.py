"""Runs all the programs of a grid on an emulator if that is affordable, and else a sample of them.

The first and the last program run first, since a kernel's edges are where it is most often wrong. What they
cost tells whether the others can follow. Work is counted in elements computed, as the emulators count it.
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from perfmodel.analysis.integers import Array

BATCH_ELEMENTS = 2**16
"""Programs run together until their values have this many elements, which still fit a CPU's cache."""
BATCH_GROWTH = 4
SAMPLE_SHARE = 0.2
"""The share of the allowance that is spent on a grid that cannot be finished."""
MAX_LISTED_PROGRAMS = 2**20

BatchRunner = Callable[[Array, int], int]
"""Takes a row of x, y and z for each program, and an allowance. It returns the work, or raises OutOfWork."""


class GridRun(NamedTuple):
    """How much of a grid has run."""

    share: float
    """Of the programs. It is 1 only if all ran."""
    work: int


def run_grid(grid: Sequence[int], program_elements: int, run_batch: BatchRunner, allowance: int) -> GridRun:
    """Run as much of a grid as is worth while. `program_elements` is the size of a program's widest value."""
    total = math.prod(grid)
    order = _running_order(grid)
    largest_batch = max(1, BATCH_ELEMENTS // program_elements)
    batch_size = min(2, largest_batch)
    done = 0
    work = 0
    while done < len(order):
        batch = order[done : done + batch_size]
        ids = np.stack(np.unravel_index(np.sort(batch), grid, order="F"), axis=1)
        batch_work = run_batch(ids, allowance - work)
        work += batch_work
        done += len(batch)

        program_work = batch_work / len(batch)
        can_finish = work + program_work * (total - done) <= allowance
        has_enough = done >= 2 and work >= SAMPLE_SHARE * allowance
        affordable = int((allowance - work) / program_work)
        if not can_finish and (has_enough or not affordable):
            break
        batch_size = max(1, min(BATCH_GROWTH * batch_size, largest_batch, affordable))
    return GridRun(done / total, work)


def _running_order(grid: Sequence[int]) -> Array:
    """Return the numbers of a grid's programs: the first, the last, the other corners, and then at random."""
    total = math.prod(grid)
    ends = np.meshgrid(*([0, size - 1] for size in grid))
    corners = np.ravel_multi_index(tuple(end.ravel() for end in ends), grid, order="F")
    leading = list(dict.fromkeys([0, total - 1, *corners.tolist()]))
    drawn = np.random.default_rng(0).choice(total, min(total, MAX_LISTED_PROGRAMS), replace=False)
    return np.concatenate([leading, drawn[~np.isin(drawn, leading)]])
