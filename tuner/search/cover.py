"""The fewest configurations that stay within a loss of the best on every shape of a kernel."""

import itertools
import math
import time
from collections.abc import Mapping

import numpy as np

from collectors.launch import ConfigKey, Status, config_key
from tuner.results import Share
from tuner.search.loop import Search
from tuner.space.space import distinct

MIN_HOPE = 0.2
"""The chance of being within the loss at which a configuration is tried on a shape."""
LEADERS = 4
HOPEFUL_ROUNDS = 8

Shapes = Mapping[int, Mapping[ConfigKey, float]]
"""For each shape, the configurations that may serve it, with the doubt about each from 0 to 1."""


def find_cover(
    searches: Mapping[int, Search], budgets: Mapping[int, int], loss: float, deadline: float
) -> list[Share]:
    """Plan on the forecasts, measure what the plan relies on, and plan again. The result is all measured."""
    leaders = distinct(trial.config for search in searches.values() for trial in search.best()[:LEADERS])
    for search in searches.values():
        search.pool.offer([config for config in leaders if search.pool.space.holds(config)], "another shape")
    confirmed: set[tuple[int, ConfigKey]] = set()
    for number in itertools.count():
        hopeful = number < HOPEFUL_ROUNDS and time.monotonic() < deadline
        plan = smallest_cover(
            {
                at: _doubts(search, loss, hopeful and search.spent < budgets[at])
                for at, search in searches.items()
            }
        )
        if not (unsure := sorted(set(plan.items()) - confirmed)):
            break
        for at, key in unsure:
            _check(searches[at], key)
        confirmed.update(unsure)
    served = {key: [at for at in sorted(plan) if plan[at] == key] for key in plan.values()}
    return [
        Share(
            searches[places[0]].pool.add([dict(key)])[0].config,
            tuple(places),
            round(100 * max(_losses(searches[at])[key] for at in places), 2),
        )
        for key, places in served.items()
    ]


def smallest_cover(shapes: Shapes) -> dict[int, ConfigKey]:
    """A configuration for each shape that has one: as few as can be, and then the surest."""
    from scipy.optimize import Bounds, LinearConstraint, milp

    shapes = {at: doubts for at, doubts in shapes.items() if doubts}
    keys = list(dict.fromkeys(key for doubts in shapes.values() for key in doubts))
    if not keys:
        return {}
    serves = np.array([[key in doubts for key in keys] for doubts in shapes.values()], dtype=float)
    doubt = np.array([[doubts.get(key, 0.0) for key in keys] for doubts in shapes.values()])
    costs = 1 + doubt.sum(0) / serves.sum(0) / (len(shapes) + 1)
    taken = milp(costs, integrality=1, bounds=Bounds(0, 1), constraints=LinearConstraint(serves, lb=1)).x
    chosen = [key for key, amount in zip(keys, taken, strict=True) if amount > 0.5]
    return {
        at: min((key for key in chosen if key in doubts), key=doubts.__getitem__)
        for at, doubts in shapes.items()
    }


def _losses(search: Search) -> dict[ConfigKey, float]:
    costs = {config_key(trial.config): trial.cost or math.inf for trial in search.best()}
    return {key: cost / min(costs.values()) - 1 for key, cost in costs.items()}


def _doubts(search: Search, loss: float, hopeful: bool) -> dict[ConfigKey, float]:
    """Among the measured, a smaller loss counts as a slightly smaller doubt."""
    doubts = {key: 0.1 * own / (loss or 1) for key, own in _losses(search).items() if own <= loss}
    if hopeful and doubts:
        chances = search.acquisition().chance_within(math.log1p(loss))
        doubts |= {
            config_key(candidate.config): 1 - 0.9 * chance
            for candidate, chance in chances.items()
            if chance >= MIN_HOPE
        }
    return doubts


def _check(search: Search, key: ConfigKey) -> None:
    """One GPU cannot be relied on to hold every shape, so the device is let go again."""
    [candidate] = search.pool.add([dict(key)])
    if all(trial.config != candidate.config for trial in search.trials):
        search.measure([candidate], "it might serve several shapes")
    for trial in search.best([candidate.config]):
        if (outcome := search.device.confirm(trial.config)).status != Status.OK:
            search.amend(trial, outcome)
    search.device.release()
