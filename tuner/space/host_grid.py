"""Finds how a grid that the host computed follows the kernel's block sizes, so that those can be tuned.

Each guess is a factor `cdiv(size, block)` of one axis. It is kept if, with the block halved and the axis
recomputed, the kernel touches the same memory, and with the grid left as it is, it does not.
"""

from collections.abc import Sequence
from dataclasses import replace

from collectors.compile.parallel import ParallelCompiler
from collectors.launch import Config, Launch
from collectors.sizes import GridTerm, cdiv, grid_factors
from perfmodel.analysis.footprint import difference, more_written
from perfmodel.workload import Workload

MAX_GUESSES = 8
"""For one constant."""


def with_grid_terms(launches: Sequence[Launch], compiler: ParallelCompiler) -> tuple[Launch, ...]:
    """Launches that differ only in their sizes share the terms of the one whose sizes are least alike."""
    clearest: dict[str, Launch] = {}
    for launch in sorted(launches, key=lambda one: (len({*one.grid_inputs.values()}), sum(one.key.grid))):
        clearest |= {launch.family: launch} if _blocks(launch) else {}
    compiler.analyse_each(  # All at once, for the cores' sake.
        [(launch, step) for launch in clearest.values() for step in ({}, *_halvings(launch).values())]
    )
    terms = {family: _terms_of(launch, compiler) for family, launch in clearest.items()}
    return tuple(
        replace(launch, grid_terms=own) if _divide(own := terms.get(launch.family, ()), launch) else launch
        for launch in launches
    )


def _blocks(launch: Launch) -> dict[str, int]:
    """The constants that the host passes, and so may have divided by."""
    theirs = (name for name in launch.constants if name not in launch.derived)
    return {name: launch.grid_inputs[name] for name in theirs if launch.grid_inputs.get(name, 0) > 0}


def _halvings(launch: Launch) -> dict[str, Config]:
    return {name: {name: block // 2 or 2} for name, block in _blocks(launch).items()}


def _divide(terms: Sequence[GridTerm], launch: Launch) -> bool:
    factors = grid_factors(terms, launch.grid_inputs, {})
    return all(
        factor > 0 and size % factor == 0 for size, factor in zip(launch.key.grid, factors, strict=True)
    )


def _terms_of(launch: Launch, compiler: ParallelCompiler) -> tuple[GridTerm, ...]:
    if not (base := compiler.analyse(launch, [{}])[0].workload):
        return ()
    terms: tuple[GridTerm, ...] = ()
    for name, step in _halvings(launch).items():
        if not (alone := compiler.analyse(launch, [step])[0].workload):
            step = {name: 2 * launch.grid_inputs[name]}
            alone = compiler.analyse(launch, [step])[0].workload
        padded = int(step[name]) > launch.grid_inputs[name]  # Masks hide a grid that is too large.
        if not alone or not (padded or _mismatch(base, alone)):
            continue
        guesses = [
            term for term in _guesses(launch, name, int(step[name])) if _divide((*terms, term), launch)
        ]
        trials = [(replace(launch, grid_terms=(term,)), step) for term in guesses[:MAX_GUESSES]]
        for term, analysis in zip(guesses, compiler.analyse_each(trials), strict=False):
            if analysis.workload and _mismatch(base, analysis.workload) < max(1, _mismatch(base, alone)):
                terms += (term,)
                break
    return terms


def _guesses(launch: Launch, name: str, other_block: int) -> list[GridTerm]:
    """One for each distinct size and axis. An axis that is just that factor comes first."""
    block, named = launch.grid_inputs[name], dict[int, str]()
    for size_name, size in launch.grid_inputs.items():
        if size_name != name and cdiv(size, block) != cdiv(size, other_block):
            named.setdefault(size, size_name)
    guesses = [(axis, size) for size in named for axis in range(3) if f"grid[{axis}]" in launch.sizes]
    guesses.sort(key=lambda guess: launch.key.grid[guess[0]] != cdiv(guess[1], block))
    return [GridTerm(axis, named[size], name, block) for axis, size in guesses]


def _mismatch(base: Workload, other: Workload) -> int:
    """0 for the same memory, 1 if less is only read, and 2 for any other difference."""
    old, new = base.footprint, other.footprint
    if difference(old, new, overread=old.reads) or (other.grid != base.grid and more_written(old, new)):
        return 2
    return int(bool(difference(old, new)))
