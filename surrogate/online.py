"""Corrects the analytical model with each measurement of a search.

A Gaussian process learns log(measured / estimated). Two configurations are alike if their parameters are
close, or if the model thinks that the same things limit them. How far off the model is differs greatly
between kernels, so that scale is inferred too.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from perfmodel.estimate import Estimate
from surrogate.arrays import Floats


@dataclass(frozen=True)
class Prior:
    """Standard deviations in log time, and distances over which likeness fades."""

    offset: float = 0.3
    slope: float = 0.25
    joint: float = 0.1
    single: float = 0.04
    limits: float = 0.08
    own: float = 0.025
    noise: float = 0.006
    doublings: float = 3.0
    limit_distance: float = 0.8
    slow_noise: float = 0.15
    """The further a result is from the best, the less it says about the contenders."""


_SCALES = np.array([0.15, 0.3, 0.55, 1.0, 1.8])
_SCALE_LOG_PRIOR = -0.5 * (np.log(_SCALES / 0.8) / 0.7) ** 2


@dataclass(frozen=True)
class Points:
    """Configurations as the process sees them, one to a row."""

    coordinates: Floats
    """The parameters, in doublings."""
    log_estimates: Floats
    limits: Floats

    @staticmethod
    def of(coordinates: Sequence[Sequence[float]], estimates: Sequence[Estimate | None]) -> "Points":
        """A configuration with no estimate is taken for a typical one."""
        known = [each for each in estimates if each]
        typical = sorted(known, key=lambda each: each.time_us)[len(known) // 2] if known else None
        filled = [each or typical for each in estimates]
        times = [each.time_us if each else 1.0 for each in filled]
        limits = [
            [time / each.time_us for time in each.limits_us.values()] if each else [] for each in filled
        ]
        return Points(np.array(coordinates, dtype=float), np.log(times), np.array(limits, dtype=float))

    def take(self, rows: Sequence[int]) -> "Points":
        chosen = list(rows)
        return Points(self.coordinates[chosen], self.log_estimates[chosen], self.limits[chosen])


def posterior(points: Points, measured: dict[int, float], prior: Prior) -> tuple[Floats, Floats]:
    """Return the mean and deviation of log time for every point, given times in us for some rows."""
    seen, log_times = points.take(list(measured)), np.log(list(measured.values()))
    centre = points.log_estimates.min()
    residuals = log_times - seen.log_estimates
    noise = np.diag(prior.noise**2 + (prior.slow_noise * (log_times - log_times.min())) ** 2)
    trend = prior.offset**2 + prior.slope**2 * np.outer(
        points.log_estimates - centre, seen.log_estimates - centre
    )
    local = _likeness(points, seen, prior)
    rows = list(measured)
    local[rows, range(len(rows))] += prior.own**2
    trend_variance = prior.offset**2 + (prior.slope * (points.log_estimates - centre)) ** 2
    local_variance = local[rows[0], 0]

    means, variances, evidence = [], [], []
    for scale in _SCALES:
        covariance = trend + scale**2 * local
        matrix = covariance[rows] + noise
        inverse = np.linalg.inv(matrix)
        gain = covariance @ inverse
        means.append(gain @ residuals)
        variances.append(trend_variance + scale**2 * local_variance - (gain * covariance).sum(1))
        evidence.append(-0.5 * (residuals @ inverse @ residuals + np.linalg.slogdet(matrix)[1]))
    log_weights = np.array(evidence) + _SCALE_LOG_PRIOR
    weights = np.exp(log_weights - log_weights.max())
    mean = np.average(means, axis=0, weights=weights)
    variance = np.average(np.array(variances) + (np.array(means) - mean) ** 2, axis=0, weights=weights)
    return points.log_estimates + mean, np.sqrt(np.maximum(variance, 1e-8))


def _likeness(points: Points, seen: Points, prior: Prior) -> Floats:
    gaps = np.abs(points.coordinates[:, None] - seen.coordinates[None]) / prior.doublings
    limit_gaps = np.linalg.norm(points.limits[:, None] - seen.limits[None], axis=2) / prior.limit_distance
    joint = prior.joint**2 * _matern(np.linalg.norm(gaps, axis=2))
    total: Floats = joint + prior.single**2 * np.exp(-gaps).sum(2) + prior.limits**2 * _matern(limit_gaps)
    return total


def _matern(distance: Floats) -> Floats:
    scaled = 3**0.5 * distance
    return (1 + scaled) * np.exp(-scaled)
