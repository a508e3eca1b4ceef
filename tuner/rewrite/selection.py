"""Which rewrites are worth the GPU's time, and which are worth building on."""

import math
from collections.abc import Callable, Sequence
from statistics import NormalDist

from tuner.rewrite.attempt import ORIGINAL, Attempt, Stage

MIN_GAIN = 1.02
MIN_EXPECTED_GAIN = 0.015
"""In log time, for one run on the GPU."""
SHARED_ERROR = 0.7
"""The correlation between the errors of two forecasts with the same structure. Others share half of it."""
POPULATION = 3

Belief = tuple[float, float]
"""The mean and the deviation of a log time."""


def belief(attempt: Attempt, attempts: Sequence[Attempt], best_us: float) -> Belief:
    """Its forecast, corrected by what the model got wrong about those that were measured."""
    if not attempt.forecast_us:
        return math.log(best_us), attempt.deviation
    errors = [
        (
            SHARED_ERROR if own.structure == attempt.structure else SHARED_ERROR / 2,
            own.time_us / own.forecast_us,
            own,
        )
        for own in attempts
        if own.time_us and own.forecast_us and own.bound == attempt.bound
    ]
    if not errors:
        return math.log(attempt.forecast_us), attempt.deviation
    shared, ratio, _ = min(errors, key=lambda error: (-error[0], error[2].expected_us))
    return math.log(attempt.forecast_us * ratio**shared), attempt.deviation * math.sqrt(1 - shared**2)


def expected_gain(mean: float, deviation: float, best_us: float, floor_us: float) -> float:
    """The expected fall in the best log time. Nothing is faster than the floor."""

    def below(limit_us: float) -> float:
        distance, normal = (math.log(limit_us) - mean) / deviation, NormalDist()
        return deviation * (distance * normal.cdf(distance) + normal.pdf(distance))

    return below(best_us) - (below(min(floor_us, best_us)) if floor_us else 0.0)


def next_to_measure(
    attempts: Sequence[Attempt],
    baseline_us: float,
    floor_us: float,
    revise: Callable[[Attempt, Belief], Belief],
) -> Attempt | None:
    best_us = min([baseline_us, *(own.time_us for own in attempts if own.time_us)])
    gains = [
        (expected_gain(*revise(own, belief(own, attempts, best_us)), best_us, floor_us), own)
        for own in attempts
        if own.stage == Stage.FORECAST
    ]
    gain, chosen = max(gains, key=lambda pair: pair[0], default=(0.0, None))
    return chosen if gain >= MIN_EXPECTED_GAIN else None


def winner(attempts: Sequence[Attempt]) -> Attempt | None:
    """By its time. A speed-up also carries the noise of the original's, which each check takes anew."""
    gainful = (own for own in attempts if own.speedup and own.speedup >= MIN_GAIN)
    return min(gainful, key=lambda own: own.expected_us, default=None)


def population(attempts: Sequence[Attempt]) -> list[Attempt]:
    """The best of each of a few structures, and the original, from which something else again may grow."""
    best: dict[str, Attempt] = {}
    for own in sorted((own for own in attempts if own.is_sound), key=lambda own: own.expected_us):
        best.setdefault(own.structure, own)
    leaders = [own for own in best.values() if own.number != ORIGINAL][:POPULATION]
    return [*leaders, attempts[ORIGINAL]]
