"""Whether two tilings of a launch compute the same values, judged from a few programs of each.

Both run at the launch's real size, on the same made-up floats. They are compared wherever both wrote.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from enum import StrEnum
from functools import lru_cache

import numpy as np

from perfmodel.analysis.floats import as_floats
from perfmodel.emulation.emulator import Emulator, OutOfWork
from perfmodel.emulation.virtual_memory import Writes
from perfmodel.ir.dataflow import ACCESSES
from perfmodel.ir.parser import parse
from perfmodel.program import Program

ALLOWANCE_ELEMENTS = 150_000_000
"""For one tiling: under half a second."""
ENOUGH_ELEMENTS = ALLOWANCE_ELEMENTS // 8
"""After this much, only the programs that matter most still run."""
TOLERANCE = 1e-6
WHOLE_LINE, LINE_START = 32, 4
"""With atomics, all programs along an axis run up to the first number, or else about the second."""

Ids = tuple[int, ...]


class Verdict(StrEnum):
    SAME = "same"
    DIFFERENT = "different"
    SUSPECT = "suspect"
    """They differ, but on made-up integers or functions, or before the programs had ended."""
    UNKNOWN = "unknown"


@dataclass(frozen=True)
class Agreement:
    verdict: Verdict = Verdict.UNKNOWN
    detail: str = ""
    """A verb phrase that says how they differ, or why it is not known."""

    @property
    def differs(self) -> bool:
        """Whether any difference was seen, even a doubtful one."""
        return self.verdict in (Verdict.DIFFERENT, Verdict.SUSPECT)


@dataclass(frozen=True)
class _Run:
    writes: dict[int | None, Writes]
    finished: bool
    faithful: bool
    """Whether no integer and no function had to be made up."""


def agreement(baseline: Program, candidate: Program) -> Agreement:
    try:
        with np.errstate(all="ignore"):
            if any(ACCESSES.get(operation.name) == "atomic" for operation in parse(baseline.ir).walk()):
                return _along_an_axis(baseline, candidate)
            return _at_corners(baseline, candidate)
    except (ArithmeticError, LookupError, TypeError, ValueError, RecursionError) as error:
        return Agreement(Verdict.UNKNOWN, f"cannot be followed on the CPU ({error})")


def _at_corners(baseline: Program, candidate: Program) -> Agreement:
    old, new = (_run(program, _corners(program.grid), essential=3) for program in (baseline, candidate))
    found = _compare(baseline, old, new)
    if found.verdict == Verdict.DIFFERENT and not all(run.finished and run.faithful for run in (old, new)):
        return Agreement(Verdict.SUSPECT, found.detail)
    return found


def _corners(grid: Ids) -> tuple[Ids, ...]:
    """The first program, the middle one and the last, then the second along each axis."""
    seconds = (tuple(int(axis == along and size > 1) for axis, size in enumerate(grid)) for along in range(3))
    middle, last = tuple(size // 2 for size in grid), tuple(size - 1 for size in grid)
    return tuple(dict.fromkeys([(0, 0, 0), middle, last, *seconds]))


def _along_an_axis(baseline: Program, candidate: Program) -> Agreement:
    """Programs add to each other's results, so the same share of some axis must give the same totals."""
    programs = baseline, candidate
    axes = [axis for axis in range(3) if max(program.grid[axis] for program in programs) > 1]
    for axis in sorted(axes, key=lambda axis: baseline.grid[axis]) or [0]:
        sizes = [program.grid[axis] for program in programs]
        old, new = (
            _run(program, tuple((0,) * axis + (at,) + (0,) * (2 - axis) for at in _line(size, sizes)))
            for program, size in zip(programs, sizes, strict=True)
        )
        if old.finished and new.finished and _compare(baseline, old, new).verdict == Verdict.SAME:
            return Agreement(Verdict.SAME)
    return Agreement(Verdict.UNKNOWN, "changes what its atomics combine")


def _line(size: int, sizes: Sequence[int]) -> list[int]:
    if max(sizes) <= WHOLE_LINE:
        return list(range(size))
    if len(set(sizes)) == 1:
        return [0, 1, size // 2 + 1, size - 1]
    return list(range(min(size, LINE_START * round(size / min(sizes)))))


@lru_cache(maxsize=4)
def _run(program: Program, ids: tuple[Ids, ...], essential: int = WHOLE_LINE**2) -> _Run:
    emulator, finished = Emulator(program, parse(program.ir), ALLOWANCE_ELEMENTS), True
    try:
        for position, one in enumerate(ids):
            if position < essential or emulator.allowance > ALLOWANCE_ELEMENTS - ENOUGH_ELEMENTS:
                emulator.run(one)
    except OutOfWork:
        finished = False
    faithful = not (emulator.made_up_functions or emulator.virtual.made_up_integers)
    return _Run(dict(emulator.virtual.writes), finished, faithful)


def _compare(baseline: Program, old: _Run, new: _Run) -> Agreement:
    compared = 0
    for index in [index for index in old.writes if index in new.writes]:
        (before, want), (after, got) = old.writes[index].latest(), new.writes[index].latest()
        _, in_old, in_new = np.intersect1d(before, after, assume_unique=True, return_indices=True)
        want, got = want[in_old], got[in_new]
        differs = want != got
        if old.writes[index].is_float:
            finite = np.isfinite(as_floats(want)) & np.isfinite(as_floats(got))
            want, got = as_floats(want)[finite], as_floats(got)[finite]
            typical = np.median(abs(want)) if len(want) else 0.0
            differs = abs(want - got) > TOLERANCE * (abs(want) + typical)
        if differs.any():
            name = "memory" if index is None else f"`{baseline.buffers[index].name}`"
            return Agreement(Verdict.DIFFERENT, f"changes the values in {name}")
        compared += len(differs)
    if not compared:
        short = not (old.finished and new.finished)
        return Agreement(
            Verdict.UNKNOWN, "takes too long to follow" if short else "leaves nothing to compare"
        )
    return Agreement(Verdict.SAME)
