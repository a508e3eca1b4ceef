"""Corrects the forecasts with each measurement of a search.

A Gaussian process learns log(measured / forecast). Two configurations are alike if their parameters are
close, if the model thinks that the same things limit them, or if earlier searches found them alike. How far
off the model is differs greatly between kernels, so that scale is inferred too.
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
    """`benchmarks/fit_prior.py` fits these to the corpus, so that the chances that they give come true."""

    # Standard deviations, in units of a forecast's own.
    joint: float = 0.4
    single: float = 0.135
    traits: float = 0.55
    own: float = 0.11
    uncompiled: float = 0.42

    # Standard deviations in log cost.
    offset: float = 1.0
    slope: float = 0.33
    noise: float = 0.004
    nugget: float = 0.014
    """What sets one configuration apart from all others, however right the model is."""
    slow_noise: float = 0.22
    """The further a result is from the best, the less it says about the contenders."""

    # Distances over which likeness fades.
    doublings: float = 2.7
    trait_distance: float = 0.15
    memory_distance: float = 0.5

    # How much of an earlier search's errors is expected again, and the doubt about that.
    memory_share: float = 0.55
    memory_doubt: float = 0.25


_SCALES = np.array([0.15, 0.3, 0.55, 1.0, 1.8])
_SCALE_LOG_PRIOR = -0.5 * (np.log(_SCALES / 0.8) / 0.7) ** 2
_RIVALS, _DRAWS = 96, 256
_MAX_RECALLED = 200


@dataclass(frozen=True)
class Points:
    """Configurations as the process sees them, one to a row."""

    coordinates: Floats
    """The parameters, in doublings."""
    log_forecasts: Floats
    deviations: Floats
    """Of those, from their calibrated intervals."""
    uncompiled: Floats
    traits: Floats
    memories: Floats
    """A column for each earlier search, from `PastSearch`."""

    def take(self, rows: Sequence[int]) -> "Points":
        return Points(*(getattr(self, field.name)[list(rows)] for field in fields(self)))


class GaussianProcess:
    """The log cost of every point, given the costs of some rows."""

    def __init__(self, points: Points, costs: Mapping[int, float], prior: Prior) -> None:
        self._points, self._prior, self._rows = points, prior, list(costs)
        self._centre = points.log_forecasts.min()
        searches = max(1, points.memories.shape[1])
        self.mean: Floats = points.log_forecasts + prior.memory_share * points.memories.sum(1) / searches
        self.deviation, self.best = points.deviations, math.inf
        if costs:
            self._learn(np.log(list(costs.values())))

    def chances(self, loss: float = 0.0) -> Floats:
        """Of beating the best so far, or of coming within `loss` of it."""
        chances: Floats = ndtr((self.best + loss - self.mean) / self.deviation)
        return chances

    @cached_property
    def gains(self) -> Floats:
        """The expected improvement, in log cost. Until something has worked, it only orders the points."""
        best = self.best if self._rows else self.mean.min()
        deviation = self.deviation if self._rows else np.full(len(self.mean), np.median(self.deviation))
        lead = (best - self.mean) / deviation
        gains: Floats = deviation * (lead * ndtr(lead) + np.exp(-(lead**2) / 2) / math.sqrt(2 * math.pi))
        return np.maximum(gains, 1e-300)

    def gain_left(self, rows: Sequence[int], workable: Floats) -> float:
        """What measuring all of `rows` is expected to gain. Each point works with the chance `workable`."""
        if not self._rows or not rows:
            return math.inf if rows else 0.0
        rivals = sorted(rows, key=lambda row: -self.gains[row] * workable[row])[:_RIVALS]
        points, own = self._points.take(rivals), np.arange(len(rivals))
        local = self._local(points, points)
        local[own, own] += self._own_variances(points)
        covariance = self._trend(points, points) + self._scale**2 * local
        covariance -= self._cross[rivals] @ self._inverse @ self._cross[rivals].T
        factor = np.linalg.cholesky(covariance + (self._prior.nugget**2 + 1e-7) * np.eye(len(rivals)))
        factor *= (self.deviation[rivals] / np.linalg.norm(factor, axis=1))[:, None]
        chance = np.random.default_rng(0)
        draws = self.mean[rivals] + chance.standard_normal((_DRAWS, len(rivals))) @ factor.T
        draws[chance.random(draws.shape) > workable[rivals]] = math.inf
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
        shared = prior.joint**2 + prior.single**2 * points.coordinates.shape[1] + prior.traits**2
        trend_variances, local_variances = (
            (self._basis(points) ** 2).sum(1) + prior.nugget**2,
            shared * points.deviations**2 + own,
        )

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
        prior, searches = self._prior, max(1, points.memories.shape[1])
        return np.column_stack(
            [
                np.full(len(points.log_forecasts), prior.offset),
                prior.slope * (points.log_forecasts - self._centre),
                prior.memory_doubt / math.sqrt(searches) * points.memories,
            ]
        )

    def _trend(self, points: Points, others: Points) -> Floats:
        return self._basis(points) @ self._basis(others).T

    def _local(self, points: Points, others: Points) -> Floats:
        prior = self._prior
        ours, theirs = (
            np.column_stack([side.traits / prior.trait_distance, side.memories / prior.memory_distance])
            for side in (points, others)
        )
        alike = _by_parameters(points.coordinates, others.coordinates, prior)
        alike += prior.traits**2 * _matern(cdist(ours, theirs))
        return alike * np.outer(points.deviations, others.deviations)

    def _own_variances(self, points: Points) -> Floats:
        return points.deviations**2 * (self._prior.own**2 + self._prior.uncompiled**2 * points.uncompiled)


class PastSearch:
    """How far off the forecasts of an earlier search were, carried over to any configuration."""

    def __init__(self, coordinates: Floats, log_costs: Floats, log_forecasts: Floats, prior: Prior) -> None:
        order = np.argsort(log_costs, kind="stable")
        errors = log_costs - log_forecasts
        errors = errors - np.median(errors[order[:3]])
        self._known = dict(zip(map(tuple, coordinates.tolist()), errors.tolist(), strict=True))
        half = _MAX_RECALLED // 2
        kept = np.append(order[:half], order[half :: len(order) // half + 1])
        self._coordinates, self._prior = coordinates[kept], prior
        noise = prior.own**2 + (log_costs[kept] - log_costs.min()) ** 2 / 4
        likeness = _by_parameters(self._coordinates, self._coordinates, prior)
        self._weights = np.linalg.solve(likeness + np.diag(noise), errors[kept])

    def errors(self, coordinates: Floats) -> Floats:
        guesses = _by_parameters(coordinates, self._coordinates, self._prior) @ self._weights
        places = map(tuple, coordinates.tolist())
        return np.array([self._known.get(place, guess) for place, guess in zip(places, guesses, strict=True)])


def _by_parameters(ours: Floats, theirs: Floats, prior: Prior) -> Floats:
    ours, theirs = ours / prior.doublings, theirs / prior.doublings
    singly = sum(np.exp(-np.abs(a[:, None] - b)) for a, b in zip(ours.T, theirs.T, strict=True))
    return prior.joint**2 * _matern(cdist(ours, theirs)) + prior.single**2 * singly


def _matern(distance: Floats) -> Floats:
    scaled = 3**0.5 * distance
    return (1 + scaled) * np.exp(-scaled)
