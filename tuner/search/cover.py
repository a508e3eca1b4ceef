"""The fewest configurations that stay within a loss of the best on every shape of a kernel."""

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
EXPLORING_ROUNDS = 8

PenaltiesByShape = Mapping[int, Mapping[ConfigKey, float]]
"""For each shape, the configurations that may serve it, each with a penalty from 0 (certain) to 1."""


def find_cover(
    searches: Mapping[int, Search], budgets: Mapping[int, int], loss: float, deadline: float
) -> list[CoverConfig]:
    """Plan on the forecasts, measure what the plan relies on, and plan again. The result is all measured."""
    leaders = distinct(trial.config for search in searches.values() for trial in search.best()[:LEADERS])
    for search in searches.values():
        search.pool.offer(
            [config for config in leaders if search.pool.space.contains(config)], "another shape"
        )
    confirmed: set[tuple[int, ConfigKey]] = set()
    for round_number in itertools.count():
        explore = round_number < EXPLORING_ROUNDS and time.monotonic() < deadline
        exploring = {shape: explore and search.spent < budgets[shape] for shape, search in searches.items()}
        plan = smallest_cover(
            {shape: _penalties(searches[shape], loss, exploring[shape]) for shape in searches}
        )
        if not (unconfirmed := sorted(set(plan.items()) - confirmed)):
            break
        for shape, key in unconfirmed:
            _check(searches[shape], key)
        confirmed.update(unconfirmed)
    served = {key: [shape for shape in sorted(plan) if plan[shape] == key] for key in plan.values()}
    return [
        CoverConfig(
            searches[shapes[0]].pool.add([dict(key)])[0].config,
            tuple(shapes),
            round(100 * max(_losses(searches[shape])[key] for shape in shapes), 2),
        )
        for key, shapes in served.items()
    ]


def smallest_cover(shapes: PenaltiesByShape) -> dict[int, ConfigKey]:
    """Assign each shape a configuration, by exact set cover as a MILP. Ties go to the lowest penalty."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    shapes = {shape: penalties for shape, penalties in shapes.items() if penalties}
    keys = list(dict.fromkeys(key for penalties in shapes.values() for key in penalties))
    if not keys:
        return {}
    serves = np.array([[key in penalties for key in keys] for penalties in shapes.values()], dtype=float)
    penalty = np.array([[penalties.get(key, 0.0) for key in keys] for penalties in shapes.values()])
    costs = 1 + penalty.sum(0) / serves.sum(0) / (len(shapes) + 1)
    taken = milp(costs, integrality=1, bounds=Bounds(0, 1), constraints=LinearConstraint(serves, lb=1)).x
    chosen = [key for key, amount in zip(keys, taken, strict=True) if amount > 0.5]
    return {
        shape: min((key for key in chosen if key in penalties), key=penalties.__getitem__)
        for shape, penalties in shapes.items()
    }


def _losses(search: Search) -> dict[ConfigKey, float]:
    costs = {config_key(trial.config): trial.cost or math.inf for trial in search.best()}
    return {key: cost / min(costs.values()) - 1 for key, cost in costs.items()}


def _penalties(search: Search, loss: float, explore: bool) -> dict[ConfigKey, float]:
    """The configurations that may be within `loss`. Measured ones get small penalties, by their loss."""
    penalties = {
        key: 0.1 * measured / (loss or 1) for key, measured in _losses(search).items() if measured <= loss
    }
    if explore and penalties:
        chances = search.acquisition().chance_within(math.log1p(loss))
        penalties |= {
            config_key(candidate.config): 1 - 0.9 * chance
            for candidate, chance in chances.items()
            if chance >= MIN_CHANCE
        }
    return penalties


def _check(search: Search, key: ConfigKey) -> None:
    """Measure and confirm a configuration, then release the GPU, which may not hold every shape at once."""
    [candidate] = search.pool.add([dict(key)])
    if all(trial.config != candidate.config for trial in search.trials):
        search.measure([candidate], "it might serve several shapes")
    for trial in search.best([candidate.config]):
        search.confirm(trial)
    search.device.release()
