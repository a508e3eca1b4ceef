"""Finds a cover: the fewest configurations that stay within a loss of the best on every shape of a kernel.

Each shape has been searched by itself. Measuring every configuration on every shape would cost too much, so
the cover is planned on what each search expects. What the plan relies on is then measured, and the plan is
made again, until it relies only on confirmed measurements. A shape is named by an integer of the caller's.
"""

import itertools
import math
import time
from collections.abc import Mapping

import numpy as np

from collectors.records.config import ConfigKey, config_key
from tuner.results import CoverConfig
from tuner.search.loop import Search
from tuner.space.space import distinct

MIN_CHANCE = 0.2
"""A configuration is tried on a shape if it has this probability of being within the loss."""
LEADERS = 4
"""How many of each shape's best configurations are offered to the other shapes."""
EXPLORING_ROUNDS = 8
"""Later plans use only configurations that have been measured."""
MAX_MEASURED_PENALTY = 0.1
"""Measured configurations get penalties up to this, and unmeasured ones from this to 1."""

PenaltiesByShape = Mapping[int, Mapping[ConfigKey, float]]
"""For each shape, the configurations that may serve it, each with a penalty from 0 (certain) to 1."""


def find_cover(
    searches: Mapping[int, Search], budgets: Mapping[int, int], loss: float, deadline: float
) -> list[CoverConfig]:
    """Return a cover that is wholly measured. `loss` is a share of each shape's best cost, such as 0.05."""
    _offer_leaders_to_all(searches)
    checked: set[tuple[int, ConfigKey]] = set()
    for round_number in itertools.count():
        is_early = round_number < EXPLORING_ROUNDS and time.monotonic() < deadline
        penalties = {
            shape: _penalties(search, loss, explore=is_early and search.spent < budgets[shape])
            for shape, search in searches.items()
        }
        plan = smallest_cover(penalties)
        unchecked = sorted(set(plan.items()) - checked)
        if not unchecked:
            break
        for shape, key in unchecked:
            _measure_and_confirm(searches[shape], key)
        checked.update(unchecked)
    return [_cover_config(key, plan, searches) for key in dict.fromkeys(plan.values())]


def smallest_cover(shapes: PenaltiesByShape) -> dict[int, ConfigKey]:
    """Assign each shape a configuration, using as few as possible. Ties go to the lowest penalties.

    This is the set cover problem, solved exactly as a mixed-integer linear program.
    """
    from scipy.optimize import Bounds, LinearConstraint, milp

    shapes = {shape: penalties for shape, penalties in shapes.items() if penalties}
    keys = list(dict.fromkeys(itertools.chain.from_iterable(shapes.values())))
    if not keys:
        return {}
    serves = np.zeros((len(shapes), len(keys)))
    penalty = np.zeros((len(shapes), len(keys)))
    for row, penalties in enumerate(shapes.values()):
        serves[row] = [key in penalties for key in keys]
        penalty[row] = [penalties.get(key, 0.0) for key in keys]
    # Each configuration costs 1. The penalties are scaled so that together they never outweigh that.
    mean_penalties = penalty.sum(axis=0) / serves.sum(axis=0)
    costs = 1 + mean_penalties / (len(shapes) + 1)
    solution = milp(costs, integrality=1, bounds=Bounds(0, 1), constraints=LinearConstraint(serves, lb=1))
    chosen = [key for key, amount in zip(keys, solution.x, strict=True) if amount > 0.5]

    plan = {}
    for shape, penalties in shapes.items():
        able_to_serve = [key for key in chosen if key in penalties]
        plan[shape] = min(able_to_serve, key=penalties.__getitem__)
    return plan


def _offer_leaders_to_all(searches: Mapping[int, Search]) -> None:
    best_configs = []
    for search in searches.values():
        best_configs += [trial.config for trial in search.best()[:LEADERS]]
    leaders = distinct(best_configs)
    for search in searches.values():
        in_space = [config for config in leaders if search.pool.space.contains(config)]
        search.pool.offer(in_space, "another shape")


def _measured_losses(search: Search) -> dict[ConfigKey, float]:
    """Return how much more than the best each working configuration costs, as a share of the best."""
    costs = {config_key(trial.config): trial.cost or math.inf for trial in search.best()}
    best_cost = min(costs.values(), default=math.inf)
    return {key: cost / best_cost - 1 for key, cost in costs.items()}


def _penalties(search: Search, loss: float, explore: bool) -> dict[ConfigKey, float]:
    """Return the configurations that are within `loss` on one shape. `explore` adds those that may be."""
    penalties = {}
    for key, measured_loss in _measured_losses(search).items():
        if measured_loss <= loss:
            penalties[key] = MAX_MEASURED_PENALTY * measured_loss / (loss or 1)
    if explore and penalties:
        for candidate, chance in search.acquisition().chance_within(math.log1p(loss)).items():
            if chance >= MIN_CHANCE:
                penalties[config_key(candidate.config)] = 1 - (1 - MAX_MEASURED_PENALTY) * chance
    return penalties


def _measure_and_confirm(search: Search, key: ConfigKey) -> None:
    """Measure and confirm a configuration, then release the GPU, which may not hold every shape at once."""
    [candidate] = search.pool.add([dict(key)])
    if not any(trial.config == candidate.config for trial in search.trials):
        search.measure([candidate], "it might serve several shapes")
    for trial in search.best([candidate.config]):
        search.confirm(trial)
    search.device.release()


def _cover_config(
    key: ConfigKey, plan: Mapping[int, ConfigKey], searches: Mapping[int, Search]
) -> CoverConfig:
    shapes = [shape for shape in sorted(plan) if plan[shape] == key]
    [candidate] = searches[shapes[0]].pool.add([dict(key)])  # Its parameters are in their usual order.
    worst_loss = max(_measured_losses(searches[shape])[key] for shape in shapes)
    return CoverConfig(
        config=candidate.config, kernels=tuple(shapes), worst_loss_pct=round(100 * worst_loss, 2)
    )
