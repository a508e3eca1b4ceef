"""Learns from a search's wrong results, crashes and hangs how likely each other configuration is to fail.

The suspects of a failure are those of its values that have not worked in any trial. They share the blame, by
prior weights. A configuration is then at risk through each suspect that it shares, or goes beyond.

A side is a parameter with a direction, `below` or `above` the values that have worked. A side is unproven if
the CPU could not show that values there keep the kernel's answer. After a failure on an unproven side, only
the smallest step to that side gets another try.
"""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import NamedTuple

from collectors.records.config import Config, Setting
from collectors.records.outcomes import Status
from tuner.results import Trial
from tuner.space.space import OPTIONS, Side, Space

UNPROVEN_WEIGHT = 1.0
"""The prior odds that a constant on an unproven side is to blame."""
CONSTANT_WEIGHT = 0.1
"""The same for any other constant."""
OPTION_WEIGHT = 0.01
"""The same for a compiler option."""
CONVICTING_SHARE = 0.75
"""A suspect with this much of the blame gets it all."""
UNPROVEN_RISK = 0.5
"""The chance that the first step to an unproven side fails."""
NEARER_RISK = 0.2
"""The chance that a value fails if it lies between a guilty value and those that work."""
SAME_VALUE_RISK = 0.95
"""The chance that a guilty value which lies on no side fails again."""
FAILURES_TO_CLOSE = 2
"""After this many failures of a parameter, its unproven sides are given up."""


class _Failure(NamedTuple):
    config: Config
    blame: dict[str, float]
    """Each suspect parameter's share of the blame."""


class FailureModel:
    """The chances of failure that follow from one list of trials."""

    def __init__(self, trials: Sequence[Trial], space: Space) -> None:
        self._space = space
        # `survival` is called for thousands of configurations, which have few distinct values.
        self._side = cache(self._find_side)
        self._risk = cache(self._find_risk)

        self._working_values: dict[str, set[Setting]] = defaultdict(set)
        for trial in trials:
            if trial.status == Status.OK:
                for name, value in trial.config.items():
                    self._working_values[name].add(value)
        self._failures = [
            _Failure(trial.config, self._blame(trial.config))
            for trial in trials
            if trial.status.ran and trial.status != Status.OK
        ]
        self._never_varied = {name for name, _ in space.unproven if len(self._working_values[name]) == 1}
        """The parameters with an unproven side, of which only one value has worked."""

    def survival(self, config: Config) -> float:
        """Return the probability that a configuration runs and gives the right result."""
        first_steps = sum(
            self._side(name, config[name]) in self._space.unproven for name in self._never_varied
        )
        escapes_failures = math.prod(
            1 - self._chance_of_repeating(failure, config) for failure in self._failures
        )
        return (1 - UNPROVEN_RISK) ** first_steps * escapes_failures

    def _chance_of_repeating(self, failure: _Failure, config: Config) -> float:
        return sum(
            share * self._risk(name, failure.config[name], config[name])
            for name, share in failure.blame.items()
        )

    def _find_side(self, name: str, value: Setting) -> Side | None:
        """Return the side on which a value lies. None among those that worked, and if the user chose it."""
        working = self._working_values[name]
        if not working or name in self._space.overridden or isinstance(value, str):
            return None
        if value < min(map(float, working)):
            return name, "below"
        if value > max(map(float, working)):
            return name, "above"
        return None

    def _blame(self, config: Config) -> dict[str, float]:
        suspects = [name for name, value in config.items() if value not in self._working_values[name]]
        weights = {name: self._prior_weight(name, config[name]) for name in suspects}
        shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        convicted = {name: 1.0 for name, share in shares.items() if share >= CONVICTING_SHARE}
        return convicted or shares

    def _prior_weight(self, name: str, value: Setting) -> float:
        if self._side(name, value) in self._space.unproven:
            return UNPROVEN_WEIGHT
        return OPTION_WEIGHT if name in OPTIONS else CONSTANT_WEIGHT

    def _find_risk(self, name: str, guilty_value: Setting, value: Setting) -> float:
        """Return the chance that a parameter's `value` fails, if its `guilty_value` caused a failure."""
        guilty_side = self._side(name, guilty_value)
        side = self._side(name, value)
        if not (guilty_side and side):
            return SAME_VALUE_RISK if value == guilty_value else 0.0
        if side == guilty_side and _outwardness(value, side) >= _outwardness(guilty_value, side):
            return 1.0
        if name not in self._never_varied or side not in self._space.unproven:
            return NEARER_RISK if side == guilty_side else 0.0
        has_tries_left = sum(name in failure.blame for failure in self._failures) < FAILURES_TO_CLOSE
        return 0.0 if has_tries_left and value == self._smallest_step(side) else 1.0

    def _smallest_step(self, side: Side) -> Setting | None:
        """Return the value on a side that is nearest to those that work."""
        name, _ = side
        on_side = [value for value in self._space.values[name] if self._side(name, value) == side]
        return min(on_side, key=lambda value: _outwardness(value, side), default=None)


def _outwardness(value: Setting, side: Side) -> float:
    """Return a number that grows as a value lies farther out on a side."""
    _, direction = side
    return float(value) if direction == "above" else -float(value)
