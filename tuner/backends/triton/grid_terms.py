"""Finds how a grid that the host computed follows the kernel's block sizes, so that those can be tuned.

Each guess is a factor `cdiv(size, block)` of one axis. It is kept if, with the block halved and the axis
recomputed, the kernel touches the same memory, and with the grid left as it is, it does not.
"""

import itertools
from collections.abc import Sequence

from collectors.compile.parallel import ParallelCompiler
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.sizes import GridTerm, cdiv, grid_factors, recomputed_grid
from perfmodel.analysis.footprint import difference, more_written
from perfmodel.workload import Workload

MAX_GUESSES = 8
"""For one constant."""


def with_grid_terms(launches: Sequence[Launch], compiler: ParallelCompiler) -> tuple[Launch, ...]:
    """Launches that differ only in their sizes share the terms of the one whose sizes are least alike."""
    families: dict[str, list[Launch]] = {}
    for launch in sorted(
        launches, key=lambda one: (-len({*one.details.grid_inputs.values()}), -sum(one.key.grid))
    ):
        if _blocks(launch):
            families.setdefault(launch.family, []).append(launch)
    firsts = [members[0] for members in families.values()]
    steps = [
        (launch, step)
        for launch in firsts
        for name in _blocks(launch)
        for step in ({}, *_steps(launch, name))
    ]
    compiler.analyse_each(steps)  # All at once, for the cores' sake.
    terms = {family: _terms_of(members, compiler) for family, members in families.items()}
    return tuple(
        launch.with_details(grid_terms=own)
        if _divide(own := terms.get(launch.family, ()), launch)
        else launch
        for launch in launches
    )


def _blocks(launch: Launch) -> dict[str, int]:
    """The constants that the host passes, and so may have divided by."""
    theirs = (name for name in launch.constants if name not in launch.derived)
    return {
        name: launch.details.grid_inputs[name]
        for name in theirs
        if launch.details.grid_inputs.get(name, 0) > 0
    }


def _steps(launch: Launch, name: str) -> list[Config]:
    """Half, if there is one, and twice."""
    return [
        {name: block}
        for block in (launch.details.grid_inputs[name] // 2, launch.details.grid_inputs[name] * 2)
        if block
    ]


def _divide(terms: Sequence[GridTerm], launch: Launch) -> bool:
    factors = grid_factors(terms, launch.details.grid_inputs, {})
    return all(
        factor > 0 and size % factor == 0 for size, factor in zip(launch.key.grid, factors, strict=False)
    )


def guessed_terms(launch: Launch, name: str) -> tuple[GridTerm, ...]:
    """Its terms, and the likeliest for one more constant, whether or not the memory touched then agrees."""
    guesses = _guesses([launch], name) if name in _blocks(launch) else []
    known = any(term.constant == name for term in launch.details.grid_terms)
    fitting = (term for term in guesses if not known and _divide((*launch.details.grid_terms, term), launch))
    return (*launch.details.grid_terms, *itertools.islice(fitting, 1))


def _terms_of(launches: Sequence[Launch], compiler: ParallelCompiler) -> tuple[GridTerm, ...]:
    """Found on the first of one family's launches."""
    launch = launches[0]
    if not (base := compiler.analyse(launch, [{}])[0].workload):
        return ()
    terms: tuple[GridTerm, ...] = ()
    for name in _blocks(launch):
        tried = zip(_steps(launch, name), compiler.analyse(launch, _steps(launch, name)), strict=True)
        steps = [(step, analysis.workload) for step, analysis in tried if analysis.workload]
        # Masks hide a grid that is too large, so a block that can only be doubled shows no mismatch.
        if not steps or not (
            steps[0][0][name] == 2 * launch.details.grid_inputs[name] or _mismatch(base, steps[0][1])
        ):
            continue
        guesses = [term for term in _guesses(launches, name) if _divide((*terms, term), launch)][:MAX_GUESSES]
        trials = [(launch.with_details(grid_terms=(term,)), step) for term in guesses for step, _ in steps]
        scores = [
            _mismatch(base, found.workload) if found.workload else 2
            for found in compiler.analyse_each(trials)
        ]
        rows = [scores[start : start + len(steps)] for start in range(0, len(scores), len(steps))]
        if rows and min(rows)[0] < max(1, _mismatch(base, steps[0][1])):
            terms += (guesses[rows.index(min(rows))],)
    return terms


def _guesses(launches: Sequence[Launch], name: str) -> list[GridTerm]:
    """One for each effect on the first launch's grid. Those that leave least of it unexplained come first."""
    launch, block = launches[0], launches[0].details.grid_inputs[name]
    sizes = [
        size for size in launch.details.grid_inputs if size != name and launch.details.grid_inputs[size] > 0
    ]
    axes = [axis for axis in range(3) if f"grid[{axis}]" in launch.sizes]
    terms = [
        term
        for size in sizes
        for axis in axes
        if _divide([term := GridTerm(axis, size, name, block)], launch)
    ]

    def unexplained(term: GridTerm) -> tuple[int, int, bool]:
        rests = {
            one.key.grid[term.axis] / max(1, cdiv(one.details.grid_inputs.get(term.size, 0), block))
            for one in launches
        }
        return sum(not rest.is_integer() for rest in rests), len(rests), rests != {1}

    effects: dict[object, GridTerm] = {}
    for term in sorted(terms, key=unexplained):
        grids = (
            recomputed_grid(launch.key.grid, [term], launch.details.grid_inputs, step)
            for step in _steps(launch, name)
        )
        effects.setdefault(tuple(grids), term)
    return [
        term for grids, term in effects.items() if grids != (launch.key.grid,) * len(_steps(launch, name))
    ]


def _mismatch(base: Workload, other: Workload) -> int:
    """0 for the same memory, 1 if less is only read, and 2 for any other difference."""
    old, new = base.footprint, other.footprint
    if difference(old, new, overread=old.reads) or (other.grid != base.grid and more_written(old, new)):
        return 2
    return int(bool(difference(old, new)))
