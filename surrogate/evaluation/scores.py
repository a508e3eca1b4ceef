"""Scores forecasts of kernels' times for accuracy, for ranking, and for the coverage of their intervals.

A *table* is the rows that differ only in configuration, and so can be ranked against one another. Every table
counts equally in a mean, whatever its number of rows.
"""

from dataclasses import dataclass

import numpy as np

from surrogate.arrays import Floats, Ints

MIN_TO_RANK = 8
"""The fewest rows that a table needs to count in the scores of ranking."""


@dataclass(frozen=True)
class Score:
    """The scores of one predictor on some rows. A score is None if there is nothing to take it from."""

    rows: int
    error_pct: float
    """The mean absolute percentage error of the time."""
    tau: float | None
    """Kendall's rank correlation within a table."""
    top1_pct: float | None
    """How much slower the top-ranked configuration is than a table's best, as a geometric mean."""
    coverage_pct: float | None = None
    """How often the measured time lies in the interval."""
    width: float | None = None
    """The median of an interval's upper end over its lower."""


def score(truth: Floats, forecast: Floats, tables: Ints) -> Score:
    """Score forecasts against the `truth`, both in log time. `tables` has each row's table number.

    `forecast` may have two more columns, with the low and high ends of its interval.
    """
    predicted, *interval_ends = forecast.reshape(len(truth), -1).T
    rows_of_tables = [np.flatnonzero(tables == table) for table in np.unique(tables)]

    def mean_pct(values: Floats) -> float:
        return 100 * float(np.mean([values[rows].mean() for rows in rows_of_tables]))

    tau = None
    top1_pct = None
    rankable = [rows for rows in rows_of_tables if len(rows) >= MIN_TO_RANK]
    if rankable:
        tau = float(np.mean([_kendall_tau(truth[rows], predicted[rows]) for rows in rankable]))
        log_regrets = [_log_regret(truth[rows], predicted[rows]) for rows in rankable]
        top1_pct = 100 * float(np.expm1(np.mean(log_regrets)))

    coverage_pct = None
    width = None
    if interval_ends:
        low, high = interval_ends
        is_covered = (low <= truth) & (truth <= high)
        coverage_pct = mean_pct(is_covered.astype(float))
        width = float(np.exp(np.median(high - low)))

    return Score(
        rows=len(truth),
        error_pct=mean_pct(np.abs(np.expm1(predicted - truth))),
        tau=tau,
        top1_pct=top1_pct,
        coverage_pct=coverage_pct,
        width=width,
    )


def _kendall_tau(truth: Floats, predicted: Floats) -> float:
    """Return the rank correlation, or 0 if all the values on one side are equal."""
    from scipy.stats import kendalltau

    correlation, _ = kendalltau(truth, predicted)
    return float(np.nan_to_num(correlation))


def _log_regret(truth: Floats, predicted: Floats) -> float:
    """Return the true log time of the row that is predicted to be fastest, less that of the fastest row."""
    return float(truth[predicted.argmin()] - truth.min())
