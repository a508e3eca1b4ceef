"""Fits the few numbers that adapt a trained model to one GPU, from the short sweep of `tuner calibrate`.

The correction is linear in log time. Its terms are a constant, and the shares of a kernel's time for which
some resources, such as DRAM, are the limit. The weights are written into the GPU's spec file as its
`correction`, and every later forecast for that GPU applies them.
"""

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
CONSTANT_RIDGE_SHARE = 1e-3
"""The constant term is hardly penalised."""
OUTLIER_DISTANCE = 0.1
"""Errors in log time beyond this count linearly, and not squared."""
REWEIGHTING_ROUNDS = 8


@dataclass(frozen=True)
class GpuCorrection:
    """A fitted correction, with the mean percentage error of the forecasts without it and with it."""

    weights: dict[str, float]
    error_before_pct: float
    error_after_pct: float
    """The cross-validated error, with each family of kernels corrected by a fit on the others."""


def fit_correction(samples: Sequence[Sample], model: Model) -> GpuCorrection:
    """Fit a correction to timings with L2 flushed, all from one GPU whose spec has no correction yet."""
    examples = Examples.of(samples, model.calibration, compiled=True)
    cases = [(sample.plan.workload, sample.plan.options, sample.facts) for sample in samples]
    uncorrected = np.log([forecast.time_us for forecast in model.forecast(cases, samples[0].gpu)])
    errors = examples.truth - uncorrected
    terms = correction_terms(examples.columns)

    cross_validated = uncorrected.copy()
    for fold in examples.folds(max_folds=0):
        if not fold.all():  # A lone family has no others to be corrected from.
            fold_weights = _robust_ridge(terms.values[~fold], errors[~fold], examples.weights[~fold])
            cross_validated[fold] += terms.values[fold] @ fold_weights

    weights = _robust_ridge(terms.values, errors, examples.weights)
    tables = table_numbers(samples)
    return GpuCorrection(
        weights=dict(zip(terms.names, np.round(weights, 4).tolist(), strict=True)),
        error_before_pct=score(examples.truth, uncorrected, tables).error_pct,
        error_after_pct=score(examples.truth, cross_validated, tables).error_pct,
    )


def _robust_ridge(terms: Floats, errors: Floats, row_weights: Floats) -> Floats:
    """Solve a ridge regression with a pseudo-Huber loss, by iteratively reweighted least squares."""
    penalties = np.full(terms.shape[1], RIDGE)
    penalties[0] *= CONSTANT_RIDGE_SHARE
    robust_weights = row_weights
    for _ in range(REWEIGHTING_ROUNDS):
        weighted_terms = terms.T * robust_weights / robust_weights.sum()
        solution: Floats = np.linalg.solve(
            weighted_terms @ terms + np.diag(penalties), weighted_terms @ errors
        )
        robust_weights = row_weights / np.hypot(1, (terms @ solution - errors) / OUTLIER_DISTANCE)
    return solution
