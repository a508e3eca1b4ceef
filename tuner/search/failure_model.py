"""Learns from wrong results, crashes and hangs which parameter is to blame, and on which side."""

import math
from collections import defaultdict
from collections.abc import Sequence
from functools import cache
from typing import Any

from collectors.records.config import Config
from collectors.records.outcomes import Status
from tuner.results import Trial
from tuner.space.space import OPTIONS, Side, Space

UNPROVEN_WEIGHT, CONSTANT_WEIGHT, OPTION_WEIGHT = 1.0, 0.1, 0.01
"""The prior odds that a step is to blame: one that the CPU could not check, one that it did, an option."""
CONVICTING_SHARE = 0.75
"""A suspect with this much of the blame gets it all."""
UNPROVEN_RISK = 0.5
"""The chance that the first step to an unproven side fails."""
NEARER_RISK, SAME_VALUE_RISK = 0.2, 0.95
FAILURES_TO_CLOSE = 2


class FailureModel:
    """The suspects of a failure are its values that have never worked. They share the blame.

    Values beyond a guilty one fail too. On an unproven side, only the smallest step then gets another try.
    """

    def __init__(self, trials: Sequence[Trial], space: Space) -> None:
        self._space, self._side, self._risk = space, cache(self._find_side), cache(self._find_risk)
        self._working: dict[str, set[Any]] = defaultdict(set)
        for trial in trials:
            for name, value in trial.config.items() if trial.status == Status.OK else ():
                self._working[name].add(value)
        failed = (trial.config for trial in trials if trial.status.ran and trial.status != Status.OK)
        self._failures = [(config, self._blame(config)) for config in failed]
        self._untested = {name for name, _ in space.unproven if len(self._working[name]) == 1}

    def survival(self, config: Config) -> float:
        """The probability that it gives the right result."""
        first_steps = sum(self._side(name, config[name]) in self._space.unproven for name in self._untested)
        return (1 - UNPROVEN_RISK) ** first_steps * math.prod(
            1 - sum(share * self._risk(name, failed[name], config[name]) for name, share in blame.items())
            for failed, blame in self._failures
        )

    def _find_side(self, name: str, value: Any) -> Side | None:
        """Of the values that have worked. None between them, and where the user chose the values."""
        working = self._working[name]
        if not working or name in self._space.overridden or isinstance(value, str):
            return None
        return (name, "below") if value < min(working) else (name, "above") if value > max(working) else None

    def _blame(self, config: Config) -> dict[str, float]:
        def weight(name: str) -> float:
            if self._side(name, config[name]) in self._space.unproven:
                return UNPROVEN_WEIGHT
            return OPTION_WEIGHT if name in OPTIONS else CONSTANT_WEIGHT

        weights = {name: weight(name) for name, value in config.items() if value not in self._working[name]}
        shares = {name: weight / sum(weights.values()) for name, weight in weights.items()}
        return {name: 1.0 for name, share in shares.items() if share >= CONVICTING_SHARE} or shares

    def _find_risk(self, name: str, failed: Any, value: Any) -> float:
        """The chance that `value` fails, given that this parameter's value `failed` was to blame."""
        blamed, side = self._side(name, failed), self._side(name, value)
        if not (blamed and side):
            return SAME_VALUE_RISK if value == failed else 0.0
        if side == blamed and (value >= failed if side[1] == "above" else value <= failed):
            return 1.0
        if name not in self._untested or side not in self._space.unproven:
            return NEARER_RISK * (side == blamed)
        outward = [other for other in self._space.values[name] if self._side(name, other) == side]
        smallest_step = value == (min if side[1] == "above" else max)(outward, default=None)
        tries_left = sum(name in blame for _, blame in self._failures) < FAILURES_TO_CLOSE
        return 0.0 if smallest_step and tries_left else 1.0
