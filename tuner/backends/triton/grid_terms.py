"""Finds how a grid that the host computed follows a Triton kernel's block sizes, so that those can be tuned.

A script that launches `kernel[(cdiv(n, 128),)](..., BLOCK=128)` hands us only the number of programs. A grid
term is a guess that one axis of the grid has a factor `cdiv(size, block)`, for some size of the call and some
constant. Each guess is tested by analysing the kernel with the block halved and doubled. It is kept if the
kernel touches the same memory with the axis recomputed, and other memory with the grid left as it is.
"""

import itertools
from collections.abc import Sequence
from enum import IntEnum

from collectors.compile.parallel import ParallelCompiler
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.sizes import GridTerm, cdiv, grid_factors, recomputed_grid
from perfmodel.analysis.footprint import difference, more_written
from perfmodel.workload import Workload

MAX_GUESSES = 8
"""The most guesses that are tested for one constant."""
_GRID_AXES = (0, 1, 2)


class _MemoryChange(IntEnum):
    """The ways in which the memory that a launch touches can differ from the script's, the mildest first."""

    NONE = 0
    READS_LESS = 1
    OTHER = 2


def with_grid_terms(launches: Sequence[Launch], compiler: ParallelCompiler) -> tuple[Launch, ...]:
    """Return the launches in order, each with the terms that were found for its family.

    A family is the launches that differ only in their sizes. Its terms are found on the launch with the most
    distinct sizes, where one size is least easily mistaken for another.
    """

    def telling_first(launch: Launch) -> tuple[int, int]:
        distinct_sizes = set(launch.details.grid_inputs.values())
        return -len(distinct_sizes), -sum(launch.key.grid)

    families: dict[str, list[Launch]] = {}
    for launch in sorted(launches, key=telling_first):
        if _possible_blocks(launch):
            families.setdefault(launch.family, []).append(launch)
    _analyse_ahead([members[0] for members in families.values()], compiler)
    terms_by_family = {family: _terms_of(members, compiler) for family, members in families.items()}

    completed = []
    for launch in launches:
        terms = terms_by_family.get(launch.family, ())
        completed.append(launch.with_details(grid_terms=terms) if _divide_grid(terms, launch) else launch)
    return tuple(completed)


def guessed_terms(launch: Launch, name: str) -> tuple[GridTerm, ...]:
    """Return a launch's terms, with the likeliest guess for one more constant. That guess is not tested."""
    known_terms = launch.details.grid_terms
    if name in _possible_blocks(launch) and all(term.constant != name for term in known_terms):
        for guess in _guesses([launch], name):
            if _divide_grid((*known_terms, guess), launch):
                return (*known_terms, guess)
    return known_terms


def _analyse_ahead(launches: Sequence[Launch], compiler: ParallelCompiler) -> None:
    """Have the first analyses of all families made at once, on all cores. The compiler remembers them."""
    requests: list[tuple[Launch, Config]] = []
    for launch in launches:
        for name in _possible_blocks(launch):
            requests += [(launch, tiling) for tiling in ({}, *_steps(launch, name))]
    compiler.analyse_each(requests)


def _possible_blocks(launch: Launch) -> list[str]:
    """Return the positive constants that the host passes, and so may have divided by."""
    passed = [name for name in launch.constants if name not in launch.derived]
    return [name for name in passed if launch.details.grid_inputs.get(name, 0) > 0]


def _steps(launch: Launch, name: str) -> list[Config]:
    """Return the tilings with a block halved, unless it is 1, and doubled."""
    block = launch.details.grid_inputs[name]
    return [{name: other} for other in (block // 2, block * 2) if other]


def _divide_grid(terms: Sequence[GridTerm], launch: Launch) -> bool:
    """Return whether each axis of a launch's grid is a multiple of the product of its terms."""
    factors = grid_factors(terms, launch.details.grid_inputs, {})
    axes = zip(launch.key.grid, factors, strict=False)
    return all(factor > 0 and programs % factor == 0 for programs, factor in axes)


def _terms_of(family: Sequence[Launch], compiler: ParallelCompiler) -> tuple[GridTerm, ...]:
    """Return at most one term for each constant. They are tested on the family's first launch."""
    base = compiler.analyse(family[0], [{}])[0].workload
    if not base:
        return ()
    terms: list[GridTerm] = []
    for name in _possible_blocks(family[0]):
        if term := _term_for(name, family, base, terms, compiler):
            terms.append(term)
    return tuple(terms)


def _term_for(
    name: str,
    family: Sequence[Launch],
    base: Workload,
    known_terms: Sequence[GridTerm],
    compiler: ParallelCompiler,
) -> GridTerm | None:
    """Return the guess for one constant that best keeps the memory touched, if any guess helps."""
    launch = family[0]
    all_steps = _steps(launch, name)
    analyses = compiler.analyse(launch, all_steps)
    steps = [step for step, analysis in zip(all_steps, analyses, strict=True) if analysis.workload]
    if not steps:
        return None
    first_workload = next(analysis.workload for analysis in analyses if analysis.workload)
    change_without_term = _memory_change(base, first_workload)
    # Masks hide a grid that is too large, so a block that can only be doubled shows no change.
    can_only_double = steps[0][name] == 2 * launch.details.grid_inputs[name]
    if change_without_term == _MemoryChange.NONE and not can_only_double:
        return None

    guesses = [guess for guess in _guesses(family, name) if _divide_grid((*known_terms, guess), launch)]
    guesses = guesses[:MAX_GUESSES]
    if not guesses:
        return None
    trials = list(itertools.product(guesses, steps))
    requests = [(launch.with_details(grid_terms=(guess,)), step) for guess, step in trials]
    changes_by_guess: dict[GridTerm, list[_MemoryChange]] = {guess: [] for guess in guesses}
    for (guess, _), analysis in zip(trials, compiler.analyse_each(requests), strict=True):
        changes_by_guess[guess].append(_memory_change(base, analysis.workload))

    best_guess = min(guesses, key=lambda guess: changes_by_guess[guess])
    change_with_term = changes_by_guess[best_guess][0]
    helps = change_with_term == _MemoryChange.NONE or change_with_term < change_without_term
    return best_guess if helps else None


def _guesses(family: Sequence[Launch], name: str) -> list[GridTerm]:
    """Return a constant's possible terms, the likeliest first.

    Of the terms that would change the first launch's grid in the same way, only the likeliest is returned.
    """
    launch = family[0]
    sizes = launch.details.grid_inputs
    size_names = [size_name for size_name, size in sizes.items() if size_name != name and size > 0]
    axes = [axis for axis in _GRID_AXES if f"grid[{axis}]" in launch.sizes]
    terms = [
        GridTerm(axis=axis, size=size_name, constant=name, block=sizes[name])
        for size_name, axis in itertools.product(size_names, axes)
    ]
    terms = [term for term in terms if _divide_grid([term], launch)]

    terms_by_grids: dict[tuple[tuple[int, ...], ...], GridTerm] = {}
    for term in sorted(terms, key=lambda term: _unexplained(term, family)):
        grids = tuple(recomputed_grid(launch.key.grid, [term], sizes, step) for step in _steps(launch, name))
        if any(grid != launch.key.grid for grid in grids):
            terms_by_grids.setdefault(grids, term)
    return list(terms_by_grids.values())


def _unexplained(term: GridTerm, family: Sequence[Launch]) -> tuple[int, int, bool]:
    """Return a sort key for how much of the family's grids a term leaves unexplained.

    The term's axis is divided by the term in each launch. At best, the quotient is always 1.
    """
    quotients = set()
    for launch in family:
        factor = cdiv(launch.details.grid_inputs.get(term.size, 0), term.block)
        quotients.add(launch.key.grid[term.axis] / max(1, factor))
    fraction_count = sum(not quotient.is_integer() for quotient in quotients)
    return fraction_count, len(quotients), quotients != {1}


def _memory_change(base: Workload, other: Workload | None) -> _MemoryChange:
    """Compare the memory that two launches touch. `other` is None if it could not be analysed."""
    if other is None:
        return _MemoryChange.OTHER
    old = base.footprint
    new = other.footprint
    if difference(old, new, overread=old.reads):
        return _MemoryChange.OTHER
    if other.grid != base.grid and more_written(old, new):
        return _MemoryChange.OTHER
    return _MemoryChange.READS_LESS if difference(old, new) else _MemoryChange.NONE
