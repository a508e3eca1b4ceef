"""Finds the blocks of a CUDA or HIP launch that have work, when others return at once.

A grid is often larger than its data, or only a triangle of it is used. Blocks that are spread over the grid
are run for a few steps. The busy ones give a box that starts at the grid's origin, and a second spread, over
that box alone, gives the share of it that is busy.
"""

import math
from dataclasses import dataclass

import numpy as np

from perfmodel.analysis.integers import Array
from perfmodel.threads.code import ThreadCode
from perfmodel.threads.executor import Executor
from perfmodel.threads.memory import ThreadProgram

IDLE_SHARE = 0.1
"""A block with less than this share of the busiest one's instructions is taken to have left at once."""
SPREAD_BLOCKS = 61
_SPREAD_STRIDES = (1, 17, 23)
"""The spread is a lattice. Its size is prime, so each axis has all positions, and no diagonal is favoured."""
_BRIEF_STEPS = 1000


@dataclass(frozen=True)
class BusyBlocks:
    """The part of a grid that has work."""

    box: tuple[int, ...]
    """Along each axis, the number of blocks up to the last busy one."""
    count: float
    typical: tuple[int, ...]
    """The x, y and z of a busy block near the middle of them all."""

    @staticmethod
    def all_of(grid: tuple[int, ...]) -> "BusyBlocks":
        return BusyBlocks(box=grid, count=math.prod(grid), typical=tuple((size - 1) // 2 for size in grid))


def find_busy_blocks(code: ThreadCode, program: ThreadProgram) -> BusyBlocks:
    """Estimate which blocks of a launch have work."""
    grid = np.array(program.grid)
    first_ids = np.concatenate([_spread_over(grid), _doublings_along_axes(grid)])
    first_busy_ids = first_ids[_are_busy(code, program, first_ids)]
    searched_box = np.minimum(grid, 2 * first_busy_ids.max(axis=0) + 1)

    spread_ids = _spread_over(searched_box)
    # A block that is known to be busy sets the scale, in case none of the spread is.
    is_busy = _are_busy(code, program, np.concatenate([spread_ids, first_busy_ids[:1]]))[:-1]
    busy_ids = spread_ids[is_busy] if is_busy.any() else first_busy_ids
    distances = (((busy_ids - busy_ids.mean(axis=0)) / searched_box) ** 2).sum(axis=1)
    half_step = searched_box // (2 * SPREAD_BLOCKS)
    box = np.minimum(grid, np.concatenate([busy_ids + half_step, first_busy_ids]).max(axis=0) + 1)
    return BusyBlocks(
        box=tuple(box.tolist()),
        count=max(1.0, float(is_busy.mean() * searched_box.prod())),
        typical=tuple(busy_ids[distances.argmin()].tolist()),
    )


def _spread_over(box: Array) -> Array:
    """Return a row of x, y and z for each of some blocks that cover a box evenly."""
    positions = np.outer(np.arange(SPREAD_BLOCKS), _SPREAD_STRIDES) % SPREAD_BLOCKS
    ids: Array = (2 * positions + 1) * box // (2 * SPREAD_BLOCKS)
    return ids


def _doublings_along_axes(grid: Array) -> Array:
    """Return the first block, and those at 1, 2, 4 and so on along each axis."""
    ids = [np.zeros(3, dtype=np.int64)]
    for direction, size in zip(np.eye(3, dtype=np.int64), grid.tolist(), strict=True):
        ids += [direction * 2**doubling for doubling in range((size - 1).bit_length())]
    return np.array(ids)


def _are_busy(code: ThreadCode, program: ThreadProgram, ids: Array) -> Array:
    executor = Executor(code, program, ids.tolist(), observer=None, max_steps=_BRIEF_STEPS)
    executor.run()
    instructions = executor.instructions_by_block()
    is_busy: Array = instructions >= IDLE_SHARE * instructions.max()
    return is_busy
