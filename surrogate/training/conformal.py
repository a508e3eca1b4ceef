"""Fits a `Tier`: the residual, its spread, and a conformal interval from normalised out-of-fold errors."""

from collections.abc import Sequence

import numpy as np

from surrogate.arrays import Floats, Mask
from surrogate.model.kernel_model import Tier
from surrogate.model.trees import Columns, Trees, TreeSettings
from surrogate.training.examples import Examples

COVERAGE = 0.9
RESIDUAL = TreeSettings(
    rounds=250, depth=7, rate=0.05, smallest_leaf=20, column_share=0.1, overshoot_penalty=1.0
)
SPREAD = TreeSettings(
    rounds=150, depth=7, rate=0.08, outlier_distance=10.0, smallest_leaf=60, column_share=0.1
)
ERROR_PADDING = 0.04
"""Added to an error before its logarithm is taken, so that lucky hits do not dominate."""


def quantile(values: Floats, weights: Floats, share: float) -> float:
    order = np.argsort(values, kind="stable")
    place = np.searchsorted(np.cumsum(weights[order]), share * weights.sum())
    return float(values[order][min(place, len(values) - 1)])


def shortest_interval(scores: Floats, weights: Floats) -> tuple[float, float]:
    """Half-widths of the shortest interval with `COVERAGE`. Each side has at least a fifth of misses."""
    pairs = (
        (-quantile(scores, weights, missed), quantile(scores, weights, missed + COVERAGE))
        for missed in (1 - COVERAGE) * np.linspace(0.2, 0.8, 7)
    )
    below, above = min(pairs, key=sum)
    return round(max(below, 0.01), 4), round(max(above, 0.01), 4)


def _calibration_weights(examples: Examples) -> Floats:
    """Weights that all but ignore examples with guesses, whose intervals are widened separately."""
    return examples.weights * np.where(examples.guess_widths > 0, 1e-6, 1.0)


def _left_out(
    columns: Columns, targets: Floats, weights: Floats, folds: Sequence[Mask], settings: TreeSettings
) -> Floats:
    forecasts = np.empty(len(targets))
    for fold in folds:
        trees = Trees.fit(columns.take(~fold), targets[~fold], weights[~fold], settings)
        forecasts[fold] = trees.predict(columns.take(fold))
    return forecasts


class CrossFit:
    """Each example's shift and spread, from trees that never saw its kernel family."""

    def __init__(self, examples: Examples, folds: Sequence[Mask]) -> None:
        self._examples, self._folds = examples, folds
        columns, weights = examples.columns, examples.weights
        self.shifts = _left_out(columns, examples.residuals, weights, folds, RESIDUAL)
        errors = examples.residuals - self.shifts
        self._log_errors = np.log(np.abs(errors) + ERROR_PADDING)
        self._spreads = np.exp(_left_out(columns, self._log_errors, weights, folds, SPREAD))
        self._scores = errors / self._spreads
        self._weights = _calibration_weights(examples)

    def tier(self) -> Tier:
        """Fit on all examples, with the interval that covered the held-out families."""
        columns, weights = self._examples.columns, self._examples.weights
        return Tier(
            *shortest_interval(self._scores, self._weights),
            residual=Trees.fit(columns, self._examples.residuals, weights, RESIDUAL),
            spread=Trees.fit(columns, self._log_errors, weights, SPREAD),
        )

    def applied(self) -> Floats:
        """Out-of-fold results, like those of `Tier.apply`. A fold's interval is calibrated on the others."""
        half_widths = np.empty((len(self.shifts), 2))
        for fold in self._folds:
            half_widths[fold] = shortest_interval(self._scores[~fold], self._weights[~fold])
        return np.column_stack([self.shifts, half_widths * self._spreads[:, None]])


def analytical_tier(examples: Examples) -> Tier:
    return Tier(*shortest_interval(examples.residuals, _calibration_weights(examples)))


def needed_widening(errors: Floats, half_widths: Floats, distance: float, weights: Floats) -> float:
    """The least `GpuDistance.widening` with which intervals cover GPUs that were left out of the fit."""
    own = np.where(errors < 0, half_widths[:, 0], half_widths[:, 1])
    return round(quantile(np.sqrt(np.maximum(errors**2 - own**2, 0.0)) / distance, weights, COVERAGE), 4)
