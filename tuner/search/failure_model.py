"""Learns from wrong results, crashes and hangs which parameter is to blame, and on which side."""

import math
from collections import defaultdict
from collections.abc import Sequence

from collectors.launch import Config, Setting, Status
from tuner.results import Trial
from tuner.space.space import OPTIONS, Side, Space

UNPROVEN_WEIGHT, CONSTANT_WEIGHT, OPTION_WEIGHT = 1.0, 0.1, 0.02
"""The prior odds that a step is to blame: one that the CPU could not check, one that it did, an option."""
FURTHER, NEARER, OPPOSITE = 0.99, 0.8, 0.5
"""If an unproven step is to blame, the chance that another fails, by where it lies from the one that did."""
PROVEN_FURTHER, PROVEN_NEARER = 0.9, 0.2


class FailureModel:
    """The suspects of a failure are its values beyond the range that has worked. They share the blame."""

    def __init__(self, trials: Sequence[Trial], space: Space) -> None:
        self._space = space
        self._working: dict[str, set[Setting]] = defaultdict(set)
        for trial in trials:
            for name, value in trial.config.items() if trial.status == Status.OK else ():
                self._working[name].add(value)
        failed = (trial.config for trial in trials if trial.status.ran and trial.status != Status.OK)
        self._failures = [(config, self._blame(config)) for config in failed]
        self._risks: dict[tuple[str, Setting, Setting], float] = {}

    def survival(self, config: Config) -> float:
        """The probability that it does not fail for any of the reasons that others did."""
        return math.prod(
            1 - sum(share * self._risk(name, failed[name], config[name]) for name, share in blame.items())
            for failed, blame in self._failures
        )

    def _side(self, name: str, value: Setting) -> Side | None:
        working = self._working[name]
        if not working or isinstance(value, str):
            return None
        if all(value < other for other in working):  # type: ignore[operator]
            return name, "below"
        return (name, "above") if all(value > other for other in working) else None  # type: ignore[operator]

    def _blame(self, config: Config) -> dict[str, float]:
        def weight(name: str) -> float:
            if self._side(name, config[name]) in self._space.unproven:
                return UNPROVEN_WEIGHT
            return OPTION_WEIGHT if name in OPTIONS else CONSTANT_WEIGHT

        weights = {name: weight(name) for name, value in config.items() if value not in self._working[name]}
        return {name: weight / sum(weights.values()) for name, weight in weights.items()}

    def _risk(self, name: str, failed: Setting, value: Setting) -> float:
        """The chance that `value` fails, given that the parameter's value `failed` was to blame."""
        if (key := (name, failed, value)) not in self._risks:
            blamed, side = self._side(name, failed), self._side(name, value)
            unproven = side in self._space.unproven
            if value == failed:
                risk = FURTHER
            elif not (blamed and side):
                risk = 0.0
            elif side != blamed:
                risk = OPPOSITE * unproven
            elif (float(value) > float(failed)) == (side[1] == "above"):
                risk = FURTHER if unproven else PROVEN_FURTHER
            else:
                risk = NEARER if unproven else PROVEN_NEARER
            self._risks[key] = risk
        return self._risks[key]
