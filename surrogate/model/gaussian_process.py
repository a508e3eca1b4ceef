"""Corrects the forecasts of a kernel's configurations with each measurement that a search makes.

This is Gaussian process regression (Rasmussen and Williams, 2006) on the error log(measured / forecast). A
*point* is a configuration, and its *cost* is what the search minimises, usually a time. The covariance of two
points' errors has three parts:

- The *trend* is linear: an offset, a slope along the forecast, and a share of each past search's errors.
- The *local* part uses Matérn 3/2 kernels. Points are correlated if their parameters are close, if the model
  gives them the same bottlenecks, or if their errors in past searches were close. The errors may also
  drift steadily along each parameter, as when the model misses one of its effects.
- The *independent* part belongs to one point alone.

The size of the errors differs greatly between GPU kernels. So the regression is done at several scales of the
last two parts, and the results are averaged by how well each explains the measurements. The search then uses
the probability of improvement and the expected improvement to choose what to measure, and when to stop.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy  # Its subpackages are slow to import, and each is loaded at its first use.

from surrogate.arrays import Floats

_SCALES = np.array([0.15, 0.3, 0.55, 1.0, 1.8])
_MEDIAN_SCALE = 0.8
_LOG_SCALE_DEVIATION = 0.7
_SCALE_LOG_PRIOR = -0.5 * (np.log(_SCALES / _MEDIAN_SCALE) / _LOG_SCALE_DEVIATION) ** 2
"""A log-normal prior over the scales."""
_DRIFT_REACH = 4
"""A drift levels off after about so many doublings, or else the ends of a wide space would lure a search."""
_MAX_CONTENDERS = 96
_MONTE_CARLO_DRAWS = 256
_JITTER = 1e-7
"""Added to a covariance's diagonal, so that rounding cannot make its Cholesky factorisation fail."""
_MIN_VARIANCE = 1e-8
_MIN_GAIN = 1e-300
_MAX_PAST_POINTS = 200
_PAST_LEADERS = 3


@dataclass(frozen=True)
class Prior:
    """The hyperparameters. The defaults are fitted on replayed searches, to calibrate the probabilities."""

    # Standard deviations of the errors, in units of the standard deviation of a point's forecast.
    joint: float = 0.4
    """Shared by points that are close in all their parameters."""
    single: float = 0.135
    """Shared by points that are close in any one parameter."""
    features: float = 0.55
    """Shared by points with similar bottlenecks and past errors."""
    independent: float = 0.11
    """Independent for each point."""
    uncompiled: float = 0.42
    """Independent for each point, and added only until it has been compiled."""

    # Standard deviations in log cost.
    offset: float = 1.0
    slope: float = 0.33
    """For each unit by which a log forecast is above the lowest."""
    drift: float = 0.02
    """For each doubling of a parameter."""
    noise: float = 0.004
    """Of a measurement."""
    nugget: float = 0.014
    """Variation that is independent for each configuration, however accurate the model is."""
    slow_noise: float = 0.22
    """Noise per unit of log cost above the best, since slow results say little about the contenders."""

    # Length scales of the covariance kernels.
    doublings: float = 2.7
    """In doublings of a tuning parameter."""
    feature_distance: float = 0.15
    history_distance: float = 0.5

    # The mean and standard deviation of the share of a past search's errors that recurs.
    history_share: float = 0.55
    history_deviation: float = 0.25


@dataclass(frozen=True)
class Points:
    """The Gaussian process's inputs, with a row for each configuration."""

    coordinates: Floats
    """The tuning parameters, on a log2 scale."""
    log_forecasts: Floats
    deviations: Floats
    """The standard deviations of `log_forecasts`, from their calibrated intervals."""
    uncompiled: Floats
    """1 where the forecast was made without compiling, and otherwise 0."""
    features: Floats
    """Numbers that describe each configuration's bottlenecks."""
    past_errors: Floats
    """A column of `PastSearch.errors` for each past search."""

    @property
    def past_searches(self) -> int:
        """The number of past searches, but at least 1, so that it can be divided by."""
        return max(1, int(self.past_errors.shape[1]))

    def take(self, rows: Sequence[int]) -> "Points":
        indices = list(rows)
        return Points(
            coordinates=self.coordinates[indices],
            log_forecasts=self.log_forecasts[indices],
            deviations=self.deviations[indices],
            uncompiled=self.uncompiled[indices],
            features=self.features[indices],
            past_errors=self.past_errors[indices],
        )


class GaussianProcess:
    """The posterior over the log cost of every point, given the measured `costs` of some, by row."""

    def __init__(self, points: Points, costs: Mapping[int, float], prior: Prior) -> None:
        self._points = points
        self._prior = prior
        self._measured_rows = list(costs)
        self._lowest_log_forecast = points.log_forecasts.min()
        recurring_errors = prior.history_share * points.past_errors.sum(axis=1) / points.past_searches
        self.mean: Floats = points.log_forecasts + recurring_errors
        self.deviation = points.deviations
        """The mean and the standard deviation of each point's log cost."""
        self.best = math.inf
        """The lowest log cost that was measured."""
        if costs:
            self._learn(np.log(list(costs.values())))

    def chances(self, loss: float = 0.0) -> Floats:
        """Return each point's probability of improvement: of beating the best log cost so far plus `loss`."""
        chances: Floats = scipy.special.ndtr((self.best + loss - self.mean) / self.deviation)
        return chances

    @cached_property
    def gains(self) -> Floats:
        """Each point's expected improvement in log cost. With no measurement, it only orders the points."""
        if self._measured_rows:
            best = self.best
            deviation = self.deviation
        else:
            best = self.mean.min()
            deviation = np.full(len(self.mean), np.median(self.deviation))
        z = (best - self.mean) / deviation
        normal_density = np.exp(-(z**2) / 2) / math.sqrt(2 * math.pi)
        gains: Floats = deviation * (z * scipy.special.ndtr(z) + normal_density)
        return np.maximum(gains, _MIN_GAIN)

    def gain_left(self, rows: Sequence[int], workable: Floats) -> float:
        """Estimate by Monte Carlo the improvement in log cost from measuring all the points in `rows`.

        `workable` holds, for every point, the probability that it runs at all.
        """
        if not rows:
            return 0.0
        if not self._measured_rows:
            return math.inf
        contenders = sorted(rows, key=lambda row: -self.gains[row] * workable[row])[:_MAX_CONTENDERS]
        factor = np.linalg.cholesky(self._posterior_covariance(contenders))
        # The correlations are those of the likeliest scale, and the deviations are those over all scales.
        factor *= (self.deviation[contenders] / np.linalg.norm(factor, axis=1))[:, None]
        rng = np.random.default_rng(0)
        draws = self.mean[contenders] + rng.standard_normal((_MONTE_CARLO_DRAWS, len(contenders))) @ factor.T
        fails = rng.random(draws.shape) > workable[contenders]
        draws[fails] = math.inf
        return float(np.maximum(self.best - draws.min(axis=1), 0.0).mean())

    def _learn(self, log_costs: Floats) -> None:
        """Condition `mean` and `deviation` on the log costs of the measured rows."""
        points = self._points
        prior = self._prior
        rows = self._measured_rows
        self.best = log_costs.min()
        error_of_best = (log_costs - self.mean[rows])[log_costs.argmin()]
        self.mean = self.mean + error_of_best
        residuals = log_costs - self.mean[rows]
        noise = np.diag(prior.noise**2 + (prior.slow_noise * (log_costs - self.best)) ** 2)

        # The prior covariance of each point with each measured one, and of each point with itself.
        measured = points.take(rows)
        with_itself = (rows, range(len(rows)))
        independent_variances = self._independent_variances(points)
        unscaled = self._trend_covariance(points, measured)
        unscaled[with_itself] += prior.nugget**2
        scaled = self._local_covariance(points, measured)
        scaled[with_itself] += independent_variances[rows]
        unscaled_variances = (self._trend_basis(points) ** 2).sum(axis=1) + prior.nugget**2
        scaled_variances = self._local_variances(points) + independent_variances

        shifts = []
        variances = []
        log_evidence = []
        for scale in _SCALES:
            covariance = unscaled + scale**2 * scaled
            precision = np.linalg.inv(covariance[rows] + noise)
            influence = covariance @ precision
            explained = (influence * covariance).sum(axis=1)
            shifts.append(influence @ residuals)
            variances.append(unscaled_variances + scale**2 * scaled_variances - explained)
            _, log_determinant = np.linalg.slogdet(precision)
            log_evidence.append(0.5 * (log_determinant - residuals @ precision @ residuals))

        # The mixture over the scales is summarised by its mean and variance.
        log_weights = np.array(log_evidence) + _SCALE_LOG_PRIOR
        weights = np.exp(log_weights - log_weights.max())
        shift = np.average(shifts, axis=0, weights=weights)
        variance = np.average(np.array(variances) + (np.array(shifts) - shift) ** 2, axis=0, weights=weights)
        self.mean = self.mean + shift
        self.deviation = np.sqrt(np.maximum(variance, _MIN_VARIANCE))

        self._likeliest_scale = _SCALES[weights.argmax()]
        self._covariance_with_measured = unscaled + self._likeliest_scale**2 * scaled
        self._measured_precision = np.linalg.inv(self._covariance_with_measured[rows] + noise)

    def _posterior_covariance(self, rows: list[int]) -> Floats:
        """Return the covariance among some unmeasured points, at the likeliest scale."""
        points = self._points.take(rows)
        scaled = self._local_covariance(points, points) + np.diag(self._independent_variances(points))
        covariance: Floats = self._trend_covariance(points, points) + self._likeliest_scale**2 * scaled
        with_measured = self._covariance_with_measured[rows]
        covariance -= with_measured @ self._measured_precision @ with_measured.T
        return covariance + (self._prior.nugget**2 + _JITTER) * np.eye(len(rows))

    def _trend_basis(self, points: Points) -> Floats:
        """Return a column for each term of the trend, scaled so that its coefficient is standard normal."""
        prior = self._prior
        offset = np.full(len(points.log_forecasts), prior.offset)
        slope = prior.slope * (points.log_forecasts - self._lowest_log_forecast)
        history = prior.history_deviation / math.sqrt(points.past_searches) * points.past_errors
        return np.column_stack([offset, slope, history])

    def _trend_covariance(self, points: Points, others: Points) -> Floats:
        return self._trend_basis(points) @ self._trend_basis(others).T

    def _local_covariance(self, points: Points, others: Points) -> Floats:
        covariance = parameter_kernel(points.coordinates, others.coordinates, self._prior)
        distances = scipy.spatial.distance.cdist(self._behaviour(points), self._behaviour(others))
        covariance += self._prior.features**2 * _matern(distances)
        covariance *= np.outer(points.deviations, others.deviations)
        return covariance + self._drift_basis(points) @ self._drift_basis(others).T

    def _local_variances(self, points: Points) -> Floats:
        """Return the diagonal of `_local_covariance(points, points)`."""
        prior = self._prior
        parameters = int(points.coordinates.shape[1])
        relative_variance = prior.joint**2 + prior.single**2 * parameters + prior.features**2
        variances: Floats = relative_variance * points.deviations**2 + (self._drift_basis(points) ** 2).sum(
            axis=1
        )
        return variances

    def _drift_basis(self, points: Points) -> Floats:
        """Return a column for each parameter: the drift over its doublings from the best forecast."""
        origin = self._points.coordinates[self._points.log_forecasts.argmin()]
        doublings = _DRIFT_REACH * np.tanh((points.coordinates - origin) / _DRIFT_REACH)
        basis: Floats = self._prior.drift * doublings
        return basis

    def _behaviour(self, points: Points) -> Floats:
        """Return the points' bottlenecks and past errors, in units of their length scales."""
        prior = self._prior
        return np.column_stack(
            [points.features / prior.feature_distance, points.past_errors / prior.history_distance]
        )

    def _independent_variances(self, points: Points) -> Floats:
        return points.deviations**2 * (
            self._prior.independent**2 + self._prior.uncompiled**2 * points.uncompiled
        )


class PastSearch:
    """The forecast errors of a past search, interpolated to any configuration by a small Gaussian process.

    The arguments have a row for each configuration that the past search measured.
    """

    def __init__(self, coordinates: Floats, log_costs: Floats, log_forecasts: Floats, prior: Prior) -> None:
        best_first = np.argsort(log_costs, kind="stable")
        errors = log_costs - log_forecasts
        errors = errors - np.median(errors[best_first[:_PAST_LEADERS]])  # Only differences carry over.
        self._measured_errors = dict(zip(map(tuple, coordinates.tolist()), errors.tolist(), strict=True))

        # Half of the points that are kept are the best, and half are spread evenly over the others.
        half = _MAX_PAST_POINTS // 2
        stride = len(best_first) // half + 1
        kept = np.append(best_first[:half], best_first[half::stride])
        self._coordinates = coordinates[kept]
        self._prior = prior
        noise = (
            prior.independent**2 + (log_costs[kept] - log_costs.min()) ** 2 / 4
        )  # Slow results count for less.
        covariance = parameter_kernel(self._coordinates, self._coordinates, prior)
        self._weights = np.linalg.solve(covariance + np.diag(noise), errors[kept])

    def errors(self, coordinates: Floats) -> Floats:
        """Return the error at each configuration: as it was measured, or else interpolated."""
        guesses = parameter_kernel(coordinates, self._coordinates, self._prior) @ self._weights
        places = map(tuple, coordinates.tolist())
        return np.array(
            [self._measured_errors.get(place, guess) for place, guess in zip(places, guesses, strict=True)]
        )


def parameter_kernel(left: Floats, right: Floats, prior: Prior) -> Floats:
    """Return the covariance that the tuning parameters give to each row of `left` with each of `right`.

    It is a Matérn kernel over all the parameters together, plus an exponential kernel for each one alone.
    """
    left = left / prior.doublings
    right = right / prior.doublings
    one_at_a_time = sum(
        np.exp(-np.abs(left_values[:, None] - right_values))
        for left_values, right_values in zip(left.T, right.T, strict=True)
    )
    distances = scipy.spatial.distance.cdist(left, right)
    return prior.joint**2 * _matern(distances) + prior.single**2 * one_at_a_time


def _matern(distance: Floats) -> Floats:
    """Return the Matérn 3/2 correlation at a distance, in units of the length scale."""
    scaled = 3**0.5 * distance
    return (1 + scaled) * np.exp(-scaled)
