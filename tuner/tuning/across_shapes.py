"""The stage of a run that tries the best configurations of each shape on the other shapes of its kernel.

Each shape was searched by itself, and left a part of its budget for this. A trial may find a better winner.
It also shows what a configuration loses away from its own shape, which a rule for other sizes must know.
With `--cover`, the trials go instead to finding the fewest configurations that serve all shapes well.
"""

import time
from collections.abc import Sequence

from collectors.records.config import Config
from collectors.records.sizes import doublings_between
from tuner.results import Cover
from tuner.search.cover import find_cover
from tuner.space.space import distinct
from tuner.tuning.budget import RunBudget
from tuner.tuning.job import TunedJob

LEADERS = 2
"""How many of each shape's best configurations are offered to the other shapes."""
NEAR_LOSS = 0.2
MIN_CHANCE = 0.3
"""Another shape's leader is measured if it has this chance of a log cost within `NEAR_LOSS` of the best.

It need not win here: a rule must know how much it loses, to choose at the sizes in between."""
NEIGHBOURS = 2
"""What a shape has left after that goes to the winners of this many of the nearest shapes.

A rule must place a cut between them, and is most in doubt where only a forecast says that one loses."""


def share_across_shapes(
    tuned_jobs: Sequence[TunedJob], cover_pct: float | None, budget: RunBudget
) -> tuple[Cover, ...]:
    """Make the trials across shapes, and select the winners again. Return the covers, if any were wanted."""
    if cover_pct is not None:
        return _find_covers(tuned_jobs, cover_pct, budget.deadline)
    for family in dict.fromkeys(tuned.launch.family for tuned in tuned_jobs):
        members = [tuned for tuned in tuned_jobs if tuned.launch.family == family and tuned.has_working_trial]
        if len(members) > 1:
            _exchange_leaders(members, budget)
    return ()


def _exchange_leaders(family: Sequence[TunedJob], budget: RunBudget) -> None:
    best_configs: list[Config] = []
    for tuned in family:
        assert tuned.search
        best_configs += [trial.config for trial in tuned.search.best()[:LEADERS]]
    leaders = distinct(best_configs)
    for tuned in family:
        if time.monotonic() > budget.deadline:
            return
        assert tuned.choice
        _try_configs(tuned, leaders, MIN_CHANCE, budget)
        _try_configs(tuned, _winners_nearby(tuned, family), 0.0, budget)
        tuned.choice.select()


def _winners_nearby(tuned: TunedJob, family: Sequence[TunedJob]) -> list[Config]:
    """Return the best configurations of the shapes that are nearest to one shape."""
    others = [other for other in family if other is not tuned]
    others.sort(key=lambda other: doublings_between(other.launch.sizes, tuned.launch.sizes))
    winners = []
    for other in others[:NEIGHBOURS]:
        assert other.search
        winners += [trial.config for trial in other.search.best()[:1]]
    return distinct(winners)


def _try_configs(tuned: TunedJob, configs: Sequence[Config], min_chance: float, budget: RunBudget) -> None:
    """Spend what one shape has left on those of some configurations that are likeliest to do well there."""
    choice = tuned.choice
    assert choice
    search = choice.search
    space = search.pool.space
    in_space = [
        config for config in configs if config.keys() == space.values.keys() and space.contains(config)
    ]
    rivals = search.pool.offer(in_space, "another shape")
    while rivals and search.spent < budget.final_limit(tuned.job) and time.monotonic() < budget.deadline:
        chances = search.acquisition().chance_within(NEAR_LOSS)
        rival = max(rivals, key=lambda candidate: chances.get(candidate, -1.0))
        if rival not in chances or chances[rival] < min_chance:
            break
        choice.measure_late(rival, "it might serve several shapes", tuned.budget)
        rivals.remove(rival)


def _find_covers(tuned_jobs: Sequence[TunedJob], loss_pct: float, deadline: float) -> tuple[Cover, ...]:
    """Find a cover for each group of launches that have the same kernel name and the same parameters."""
    groups: dict[tuple[str, ...], dict[int, TunedJob]] = {}
    for index, tuned in enumerate(tuned_jobs):
        if tuned.pool and tuned.has_working_trial:
            name_and_parameters = (tuned.launch.kernel, *tuned.pool.space.values)
            groups.setdefault(name_and_parameters, {})[index] = tuned
    return tuple(_find_cover(members, loss_pct, deadline) for members in groups.values())


def _find_cover(members: dict[int, TunedJob], loss_pct: float, deadline: float) -> Cover:
    """Find one kernel's cover. `members` are its jobs, by their index in the run's result."""
    choices = {index: tuned.choice for index, tuned in members.items() if tuned.choice}
    searches = {index: choice.search for index, choice in choices.items()}
    budgets = {index: tuned.budget for index, tuned in members.items()}
    configs = find_cover(searches, budgets, loss_pct / 100, deadline)
    for choice in choices.values():
        choice.select()
    first_pool = next(iter(searches.values())).pool
    launchable = tuple(first_pool.space.launchable(config) for config in configs)
    return Cover(name=first_pool.launch.kernel, loss_pct=loss_pct, configs=launchable)
