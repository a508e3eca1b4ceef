"""Chooses which rewrites of a kernel are worth the GPU's time, and which are worth building on.

Each attempt that has passed the checks on the CPU has a forecast. Its log time is taken to be normally
distributed, and the next to be measured is the one with the greatest expected improvement over the best time
so far. That is the usual acquisition function of Bayesian optimisation. Here it is capped by the floor, the
kernel's time at the GPU's peak rates.
"""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist
from typing import NamedTuple

from tuner.rewrite.attempt import ORIGINAL, Attempt, Stage

MIN_GAIN = 1.02
"""The least speed-up for which a rewrite is offered to the user."""
MIN_EXPECTED_GAIN = 0.015
"""The least expected fall in log time that is worth one run on the GPU."""
ERROR_CORRELATION = 0.7
"""The correlation between the errors of two forecasts with the same structure. Others have half of it."""
POPULATION = 3
"""How many rewrites are built on at a time, beside the original."""


class LogTimeBelief(NamedTuple):
    """A normal distribution of the logarithm of a time in microseconds."""

    mean: float
    deviation: float


def belief(attempt: Attempt, attempts: Sequence[Attempt], best_us: float) -> LogTimeBelief:
    """Return an attempt's forecast, corrected by the forecast's error on the most similar measured attempt.

    That attempt must be limited by the same resource. With no forecast, the belief is centred on `best_us`.
    """
    if not attempt.forecast_us:
        return LogTimeBelief(math.log(best_us), attempt.deviation)
    measured = [
        other for other in attempts if other.time_us and other.forecast_us and other.bound == attempt.bound
    ]
    if not measured:
        return LogTimeBelief(math.log(attempt.forecast_us), attempt.deviation)

    closest = min(measured, key=lambda other: (other.structure != attempt.structure, other.expected_us))
    assert closest.time_us and closest.forecast_us
    correlation = ERROR_CORRELATION if closest.structure == attempt.structure else ERROR_CORRELATION / 2
    error_ratio = closest.time_us / closest.forecast_us
    return LogTimeBelief(
        mean=math.log(attempt.forecast_us * error_ratio**correlation),
        deviation=attempt.deviation * math.sqrt(1 - correlation**2),
    )


def expected_gain(log_time: LogTimeBelief, best_us: float, floor_us: float) -> float:
    """Return the expected fall in the best log time. Gains below a known floor do not count."""
    gain = _expected_shortfall(log_time, best_us)
    if floor_us:
        gain -= _expected_shortfall(log_time, min(floor_us, best_us))
    return gain


def _expected_shortfall(log_time: LogTimeBelief, limit_us: float) -> float:
    """Return the expectation of `max(0, log(limit_us) - log time)`."""
    distance = (math.log(limit_us) - log_time.mean) / log_time.deviation
    normal = NormalDist()
    return log_time.deviation * (distance * normal.cdf(distance) + normal.pdf(distance))


def next_to_measure(
    attempts: Sequence[Attempt],
    baseline_us: float,
    floor_us: float,
    revise: Callable[[Attempt, LogTimeBelief], LogTimeBelief],
) -> Attempt | None:
    """Return the waiting attempt that promises most, or None if none promises enough.

    `revise` may adjust the belief about an attempt, as with a language model's opinion.
    """
    measured_times_us = [attempt.time_us for attempt in attempts if attempt.time_us]
    best_us = min([baseline_us, *measured_times_us])
    waiting = [attempt for attempt in attempts if attempt.stage == Stage.FORECAST]
    gains = []
    for attempt in waiting:
        log_time = revise(attempt, belief(attempt, attempts, best_us))
        gains.append(expected_gain(log_time, best_us, floor_us))
    if not gains or max(gains) < MIN_EXPECTED_GAIN:
        return None
    return waiting[gains.index(max(gains))]


def winner(attempts: Sequence[Attempt]) -> Attempt | None:
    """Return the fastest measured attempt that gains enough, if there is one.

    Times are compared, not speed-ups. Each check times the original anew, which adds noise to a speed-up.
    """
    gainful = [attempt for attempt in attempts if attempt.speedup and attempt.speedup >= MIN_GAIN]
    return min(gainful, key=lambda attempt: attempt.expected_us, default=None)


def population(attempts: Sequence[Attempt]) -> list[Attempt]:
    """Return the attempts to build on: the best of a few structures, and the original for a fresh start."""
    sound = [attempt for attempt in attempts if attempt.is_sound]
    best_by_structure: dict[str, Attempt] = {}
    for attempt in sorted(sound, key=lambda attempt: attempt.expected_us):
        best_by_structure.setdefault(attempt.structure, attempt)
    leaders = [attempt for attempt in best_by_structure.values() if attempt.number != ORIGINAL]
    return [*leaders[:POPULATION], attempts[ORIGINAL]]
