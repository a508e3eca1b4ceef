"""Fits the few numbers that adapt a model to one GPU, from a short sweep there."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from surrogate.arrays import Floats
from surrogate.evaluation.scores import score
from surrogate.model.features import correction_terms
from surrogate.model.kernel_model import Model
from surrogate.training.examples import Examples
from surrogate.training.samples import Sample, table_numbers

RIDGE = 0.02
OUTLIER_DISTANCE = 0.1


@dataclass(frozen=True)
class GpuCorrection:
    weights: dict[str, float]
    error_before_pct: float
    error_after_pct: float
    """The cross-validated error, with each family corrected by a fit on the others."""


def fit_correction(samples: Sequence[Sample], model: Model) -> GpuCorrection:
    """Fit a spec's `correction` to cold timings from one GPU whose spec has none yet."""
    examples, gpu = Examples.of(samples, model.calibration, compiled=True), samples[0].gpu
    cases = [(sample.plan.workload, sample.plan.options, sample.facts) for sample in samples]
    forecasts = model.forecast(cases, gpu)
    before, terms = np.log([forecast.time_us for forecast in forecasts]), correction_terms(examples.columns)
    errors, after = examples.truth - before, before.copy()
    for fold in examples.folds(0):
        if not fold.all():
            fold_weights = _solve(terms.values[~fold], errors[~fold], examples.weights[~fold])
            after[fold] += terms.values[fold] @ fold_weights
    weights, tables = _solve(terms.values, errors, examples.weights), table_numbers(samples)
    return GpuCorrection(
        dict(zip(terms.names, np.round(weights, 4).tolist(), strict=True)),
        *(score(examples.truth, forecasts, tables).error_pct for forecasts in (before, after)),
    )


def _solve(terms: Floats, errors: Floats, weights: Floats) -> Floats:
    """Ridge regression, reweighted to discount outliers. The constant term is hardly penalised."""
    penalty, robust_weights = RIDGE * np.diag([1e-3, *[1.0] * (terms.shape[1] - 1)]), weights
    for _ in range(8):
        weighted = terms.T * robust_weights / robust_weights.sum()
        solution: Floats = np.linalg.solve(weighted @ terms + penalty, weighted @ errors)
        robust_weights = weights / np.hypot(1, (terms @ solution - errors) / OUTLIER_DISTANCE)
    return solution
