"""Fits a `Tier`: the residual, its spread, and a conformal interval from normalised out-of-fold errors."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from surrogate.arrays import Floats, Mask
from surrogate.model.novelty import Novelty
from surrogate.model.tier import Applied, Tier
from surrogate.model.trees import Columns, Trees, TreeSettings
from surrogate.training.examples import Examples

COVERAGE = 0.9
RESIDUAL = TreeSettings(
    rounds=300, depth=8, rate=0.07, smallest_leaf=15, column_share=0.2, overshoot_penalty=1.0
)
SPREAD = TreeSettings(
    rounds=150, depth=7, rate=0.08, outlier_distance=10.0, smallest_leaf=60, column_share=0.1
)
USUAL_SHARE = 0.8
"""The share of examples, nearest to the training rows, that do not count as novel."""
MIN_GUESSED_ROWS = 100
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
        self._errors, self._distances = errors, np.empty(len(errors))
        for fold in folds:
            self._distances[fold] = Novelty.of(columns.take(~fold)).distances(columns.take(fold))
        self._novelty = Novelty.of(columns)

    def tier(self) -> Tier:
        """Fit on all examples, with the interval that covered the held-out families."""
        columns, weights = self._examples.columns, self._examples.weights
        return replace(
            self._calibrated(np.ones(len(weights), dtype=bool)),
            residual=Trees.fit(columns, self._examples.residuals, weights, RESIDUAL),
            spread=Trees.fit(columns, self._log_errors, weights, SPREAD),
        )

    def applied(self) -> Applied:
        """Out-of-fold results. A fold's interval is calibrated on the others."""
        return Applied.joined([(fold, self._apply(self._calibrated(~fold), fold)) for fold in self._folds])

    def _apply(self, tier: Tier, rows: Mask) -> Applied:
        columns = self._examples.columns.take(rows)
        return tier.applied(columns, self.shifts[rows], self._spreads[rows], self._distances[rows])

    def _calibrated(self, rows: Mask) -> Tier:
        """Ordinary examples set the interval. The novel and the guessed then get what they lack."""
        errors, weights, distances = self._errors, self._examples.weights, self._distances
        guesses = self._examples.columns.select(["guesses"])[:, 0]
        usual = round(quantile(distances[rows], weights[rows], USUAL_SHARE), 2)
        novel, guessed = rows & (distances > usual), rows & (guesses > 0)
        ordinary = weights * np.where(novel | guessed, 1e-6, rows)
        tier = Tier(*shortest_interval(errors / self._spreads, ordinary), guess_widening=0.0)
        if novel.any():
            own, beyond = self._apply(tier, novel).own, distances[novel] - usual
            widening = needed_widening(errors[novel], own, beyond, weights[novel])
            tier = replace(tier, novelty=replace(self._novelty, usual=usual, widening=widening))
        if guessed.sum() < MIN_GUESSED_ROWS:
            return replace(tier, guess_widening=Tier.guess_widening)
        half_widths, roots = self._apply(tier, guessed).half_widths(), np.sqrt(guesses[guessed])
        widening = needed_widening(errors[guessed], half_widths, roots, weights[guessed])
        return replace(tier, guess_widening=widening)


def analytical_tier(examples: Examples) -> Tier:
    return Tier(*shortest_interval(examples.residuals, examples.weights))


def needed_widening(errors: Floats, half_widths: Floats, distance: float | Floats, weights: Floats) -> float:
    """The least log time for each unit of distance that, added in quadrature, gives the coverage."""
    own = np.where(errors < 0, half_widths[:, 0], half_widths[:, 1])
    return round(quantile(np.sqrt(np.maximum(errors**2 - own**2, 0.0)) / distance, weights, COVERAGE), 4)
