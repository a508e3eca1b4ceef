"""Forecasts how much slower one version of a launch is than another, with an interval of its own.

The model errs alike on two versions that load the GPU alike, so much of its error cancels in their ratio. The
*distance* between two versions is the sum of the changes in their limits, over the longer one's analytical
time. A *limit* is the time that one part of the GPU would need alone. The errors' correlation falls
exponentially with that distance. All half-widths are in log time.

`python -m fitting ratio` fits the constants on pairs of the corpus's rows, and scores the verdict.
"""

import math
from dataclasses import dataclass

import numpy as np

from perfmodel.timing import Amount
from surrogate.arrays import Floats
from surrogate.model.forecast import Forecast

MAX_SLOWDOWN_PCT = 10.0
"""The default for the slowdown that is let through. It lies between a harmless 3% and a harmful 15%."""
LIKELY_SHARE = 0.25
"""A slowdown of this share of the half-width is twice as likely to be real as not, if errors are normal."""


@dataclass(frozen=True)
class Cancellation:
    """The fitted constants that say how much of two forecasts' errors is left in their ratio."""

    least_half_width: float = 0.063
    """The half-width that is left between versions with the same limits."""
    reach: float = 0.795
    """The distance at which the correlation between the errors has fallen to 1/e."""

    def half_width(self, first_half_width: Amount, second_half_width: Amount, distance: Amount) -> Amount:
        """Return the half-width of a ratio's 90% interval, given those of its two forecasts."""
        uncancelled_share = np.sqrt(-np.expm1(-distance / self.reach))
        if_independent = np.hypot(first_half_width, second_half_width)
        return np.hypot(self.least_half_width, uncancelled_share * if_independent)


@dataclass(frozen=True)
class TimeRatio:
    """The predicted time of a new version over that of the old one, with a 90% interval."""

    value: float
    low: float
    high: float

    def is_slowdown(self, max_slowdown_pct: float = MAX_SLOWDOWN_PCT) -> bool:
        """Return whether the new version is predicted to be too slow, and is likely to be slower at all."""
        half_width = math.log(self.high / self.value)
        return bool(are_slowdowns(math.log(self.value), half_width, max_slowdown_pct))


UNCHANGED = TimeRatio(value=1.0, low=1.0, high=1.0)
"""The ratio of two launches of the same code with the same arguments."""


def are_slowdowns(log_ratios: Amount, half_widths: Amount, max_slowdown_pct: float) -> Amount:
    """Return the verdict of `TimeRatio.is_slowdown` for one ratio, or for arrays of them."""
    return log_ratios > np.maximum(math.log1p(max_slowdown_pct / 100), LIKELY_SHARE * half_widths)


def distances(old_limits_us: Floats, new_limits_us: Floats, longer_us: Amount) -> Amount:
    """Return how differently two versions load the GPU. The last axis has an entry for each limit."""
    return np.abs(new_limits_us - old_limits_us).sum(axis=-1) / longer_us


def time_ratio(old: Forecast, new: Forecast) -> TimeRatio:
    """Compare two forecasts, which one model must have made for one GPU."""
    old_limits_us = np.array(list(old.limits_us.values()))
    new_limits_us = np.array([new.limits_us[name] for name in old.limits_us])
    distance = distances(old_limits_us, new_limits_us, max(old.analytical_us, new.analytical_us))
    margin = math.exp(Cancellation().half_width(_half_width(old), _half_width(new), distance))
    value = new.time_us / old.time_us
    return TimeRatio(value=value, low=value / margin, high=value * margin)


def _half_width(forecast: Forecast) -> float:
    return math.log(forecast.high_us / forecast.low_us) / 2
