"""Finds how a CUDA or HIP launch must change when one of its kernel's constants does.

The script computed its grid, its block and its dynamic shared memory from the constants, in host code that we
do not read. A scaling is a guess at that dependence: a power of the constant for each of those sizes. Every
guess is tried by analysing the kernel with the constant halved, or doubled if it is odd. The simplest guess
with which the kernel still does the same work is kept. `space.py` then tunes the constants that have one.
"""

import itertools
from collections.abc import Sequence

from collectors.compile.compiler import Compiler
from collectors.records.config import BLOCK_SIZES, Config
from collectors.records.launch import Launch
from collectors.records.sizes import Scaling
from perfmodel.thread_work import ThreadWork
from perfmodel.threads.agreement import mismatch

_SHARED_MEMORY_POWERS = (1, 2, 0)
"""The guesses for dynamic shared memory, in order: a row of a tile, a square tile, or neither."""


def with_scalings(launch: Launch, compiler: Compiler) -> Launch:
    """Return the launch with a scaling for each constant that has one. Declared choices need none."""
    if launch.choices:
        return launch
    base = compiler.analyse(launch, [{}])[0].workload
    if not (base and base.threads):
        return launch

    guesses = []
    trials: list[tuple[Launch, Config]] = []
    for name, setting in launch.constants.items():
        value = int(setting)
        other_value = value // 2 if value % 2 == 0 else 2 * value
        for guess in _guesses(name, value, base.grid, base.threads):
            guesses.append(guess)
            trials.append((launch.with_details(scalings=(guess,)), {name: other_value}))

    scalings_by_constant: dict[str, Scaling] = {}
    for guess, analysis in zip(guesses, compiler.analyse_each(trials), strict=True):
        if analysis.workload and not mismatch(base, analysis.workload):
            scalings_by_constant.setdefault(guess.constant, guess)
    return launch.with_details(scalings=tuple(scalings_by_constant.values()))


def _guesses(name: str, value: int, grid: Sequence[int], threads: ThreadWork) -> list[Scaling]:
    """Return the scalings that a constant may have, the simplest first."""
    is_block_size = name in BLOCK_SIZES  # Such a constant is itself a side of the block.
    grid_powers_by_axis = [(0, -1) if size > 1 else (0,) for size in grid]
    block_powers_by_axis = []
    for size in threads.block:
        may_follow = size > 1 and not is_block_size and max(size, value) % min(size, value) == 0
        block_powers_by_axis.append((0, 1) if may_follow else (0,))
    shared_powers = _SHARED_MEMORY_POWERS if threads.dynamic_shared_bytes else (0,)
    combinations = itertools.product(
        itertools.product(*grid_powers_by_axis), itertools.product(*block_powers_by_axis), shared_powers
    )
    guesses = [
        Scaling(constant=name, grid=grid_powers, block=block_powers, shared=shared_power)
        for grid_powers, block_powers, shared_power in combinations
    ]
    # A block size most likely keeps the total number of threads, and any other constant the whole launch.
    expected_grid_power = -1 if is_block_size else 0
    return sorted(guesses, key=lambda guess: abs(sum(guess.grid) - expected_grid_power) + sum(guess.block))
