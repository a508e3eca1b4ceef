"""Corrects the forecasts with each measurement of a search.

Gaussian process regression with Matérn 3/2 kernels learns log(measured / forecast). Two configurations are
correlated if their parameters are close, if the model gives them the same bottlenecks, or if their errors in
earlier searches were close. The size of the errors differs greatly between kernels, so it is inferred too.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import ndtr

from surrogate.arrays import Floats


@dataclass(frozen=True)
class Prior:
    """Hyperparameters, which `benchmarks/fit_prior.py` fits so that the probabilities are calibrated."""

    # Standard deviations, in units of a forecast's own.
    joint: float = 0.4
    single: float = 0.135
    features: float = 0.55
    own: float = 0.11
    uncompiled: float = 0.42

    # Standard deviations in log cost.
    offset: float = 1.0
    slope: float = 0.33
    noise: float = 0.004
    nugget: float = 0.014
    """Variation that is independent for each configuration, however accurate the model is."""
    slow_noise: float = 0.22
    """Noise per unit of log cost above the best, since slow results say little about the contenders."""

    # Length scales of the kernels.
    doublings: float = 2.7
    feature_distance: float = 0.15
    history_distance: float = 0.5

    # The mean and standard deviation of the share of an earlier search's errors that recurs.
    history_share: float = 0.55
    history_deviation: float = 0.25


_SCALES = np.array([0.15, 0.3, 0.55, 1.0, 1.8])
_SCALE_LOG_PRIOR = -0.5 * (np.log(_SCALES / 0.8) / 0.7) ** 2
_MAX_CONTENDERS, _DRAWS = 96, 256
_MAX_PAST_POINTS = 200


@dataclass(frozen=True)
class Points:
    """The Gaussian process's inputs, with a row for each configuration."""

    coordinates: Floats
    """The tuning parameters, on a log2 scale."""
    log_forecasts: Floats
    deviations: Floats
    """The standard deviations of `log_forecasts`, from their calibrated intervals."""
    uncompiled: Floats
    features: Floats
    past_errors: Floats
    """A column of `PastSearch.errors` for each earlier search."""

    def take(self, rows: Sequence[int]) -> "Points":
        return Points(*(getattr(self, field.name)[list(rows)] for field in fields(self)))


class GaussianProcess:
    """The posterior log cost of every point, given the measured `costs` by row."""

    def __init__(self, points: Points, costs: Mapping[int, float], prior: Prior) -> None:
        self._points, self._prior, self._rows = points, prior, list(costs)
        self._centre = points.log_forecasts.min()
        searches = max(1, points.past_errors.shape[1])
        self.mean: Floats = points.log_forecasts + prior.history_share * points.past_errors.sum(1) / searches
        self.deviation, self.best = points.deviations, math.inf
        if costs:
            self._learn(np.log(list(costs.values())))

    def chances(self, loss: float = 0.0) -> Floats:
        """The probability of improvement: that a point beats the best log cost so far plus `loss`."""
        chances: Floats = ndtr((self.best + loss - self.mean) / self.deviation)
        return chances

    @cached_property
    def gains(self) -> Floats:
        """The expected improvement, in log cost. Until something has worked, it only orders the points."""
        best = self.best if self._rows else self.mean.min()
        deviation = self.deviation if self._rows else np.full(len(self.mean), np.median(self.deviation))
        z = (best - self.mean) / deviation
        gains: Floats = deviation * (z * ndtr(z) + np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi))
        return np.maximum(gains, 1e-300)

    def gain_left(self, rows: Sequence[int], workable: Floats) -> float:
        """The joint expected improvement of `rows`, by Monte Carlo. `workable` holds success rates."""
        if not self._rows or not rows:
            return math.inf if rows else 0.0
        contenders = sorted(rows, key=lambda row: -self.gains[row] * workable[row])[:_MAX_CONTENDERS]
        points, own = self._points.take(contenders), np.arange(len(contenders))
        local = self._local(points, points)
        local[own, own] += self._own_variances(points)
        covariance = self._trend(points, points) + self._scale**2 * local
        covariance -= self._cross[contenders] @ self._inverse @ self._cross[contenders].T
        factor = np.linalg.cholesky(covariance + (self._prior.nugget**2 + 1e-7) * np.eye(len(contenders)))
        factor *= (self.deviation[contenders] / np.linalg.norm(factor, axis=1))[:, None]
        rng = np.random.default_rng(0)
        draws = self.mean[contenders] + rng.standard_normal((_DRAWS, len(contenders))) @ factor.T
        draws[rng.random(draws.shape) > workable[contenders]] = math.inf
        return float(np.maximum(self.best - draws.min(1), 0.0).mean())

    def _learn(self, log_costs: Floats) -> None:
        points, prior, rows = self._points, self._prior, self._rows
        self.best, seen = log_costs.min(), points.take(rows)
        self.mean = self.mean + (log_costs - self.mean[rows])[log_costs.argmin()]
        residuals = log_costs - self.mean[rows]
        noise = np.diag(prior.noise**2 + (prior.slow_noise * (log_costs - self.best)) ** 2)
        trend, local, own = self._trend(points, seen), self._local(points, seen), self._own_variances(points)
        local[rows, range(len(rows))] += own[rows]
        trend[rows, range(len(rows))] += prior.nugget**2
        shared = prior.joint**2 + prior.single**2 * points.coordinates.shape[1] + prior.features**2
        trend_variances = (self._basis(points) ** 2).sum(1) + prior.nugget**2
        local_variances = shared * points.deviations**2 + own

        means, variances, evidence = [], [], []
        for scale in _SCALES:
            cross = trend + scale**2 * local
            inverse = np.linalg.inv(cross[rows] + noise)
            gain = cross @ inverse
            means.append(gain @ residuals)
            variances.append(trend_variances + scale**2 * local_variances - (gain * cross).sum(1))
            evidence.append(0.5 * (np.linalg.slogdet(inverse)[1] - residuals @ inverse @ residuals))
        log_weights = np.array(evidence) + _SCALE_LOG_PRIOR
        weights = np.exp(log_weights - log_weights.max())
        shift = np.average(means, axis=0, weights=weights)
        variance = np.average(np.array(variances) + (np.array(means) - shift) ** 2, axis=0, weights=weights)
        self.mean, self.deviation = self.mean + shift, np.sqrt(np.maximum(variance, 1e-8))
        self._scale = _SCALES[weights.argmax()]
        self._cross = trend + self._scale**2 * local
        self._inverse = np.linalg.inv(self._cross[rows] + noise)

    def _basis(self, points: Points) -> Floats:
        prior, searches = self._prior, max(1, points.past_errors.shape[1])
        offset = np.full(len(points.log_forecasts), prior.offset)
        slope = prior.slope * (points.log_forecasts - self._centre)
        return np.column_stack(
            [offset, slope, prior.history_deviation / math.sqrt(searches) * points.past_errors]
        )

    def _trend(self, points: Points, others: Points) -> Floats:
        return self._basis(points) @ self._basis(others).T

    def _local(self, points: Points, others: Points) -> Floats:
        prior = self._prior
        left, right = (
            np.column_stack(
                [side.features / prior.feature_distance, side.past_errors / prior.history_distance]
            )
            for side in (points, others)
        )
        covariance = _parameter_kernel(points.coordinates, others.coordinates, prior)
        covariance += prior.features**2 * _matern(cdist(left, right))
        return covariance * np.outer(points.deviations, others.deviations)

    def _own_variances(self, points: Points) -> Floats:
        return points.deviations**2 * (self._prior.own**2 + self._prior.uncompiled**2 * points.uncompiled)


class PastSearch:
    """The forecast errors of an earlier search, interpolated to any configuration."""

    def __init__(self, coordinates: Floats, log_costs: Floats, log_forecasts: Floats, prior: Prior) -> None:
        order = np.argsort(log_costs, kind="stable")
        errors = log_costs - log_forecasts
        errors = errors - np.median(errors[order[:3]])
        self._known = dict(zip(map(tuple, coordinates.tolist()), errors.tolist(), strict=True))
        half = _MAX_PAST_POINTS // 2
        kept = np.append(order[:half], order[half :: len(order) // half + 1])
        self._coordinates, self._prior = coordinates[kept], prior
        noise = prior.own**2 + (log_costs[kept] - log_costs.min()) ** 2 / 4
        covariance = _parameter_kernel(self._coordinates, self._coordinates, prior)
        self._weights = np.linalg.solve(covariance + np.diag(noise), errors[kept])

    def errors(self, coordinates: Floats) -> Floats:
        guesses = _parameter_kernel(coordinates, self._coordinates, self._prior) @ self._weights
        places = map(tuple, coordinates.tolist())
        return np.array([self._known.get(place, guess) for place, guess in zip(places, guesses, strict=True)])


def _parameter_kernel(left: Floats, right: Floats, prior: Prior) -> Floats:
    left, right = left / prior.doublings, right / prior.doublings
    singly = sum(np.exp(-np.abs(a[:, None] - b)) for a, b in zip(left.T, right.T, strict=True))
    return prior.joint**2 * _matern(cdist(left, right)) + prior.single**2 * singly


def _matern(distance: Floats) -> Floats:
    scaled = 3**0.5 * distance
    return (1 + scaled) * np.exp(-scaled)
