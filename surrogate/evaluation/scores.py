"""Accuracy, ranking and coverage metrics. Every table counts equally, whatever its number of rows."""

from dataclasses import dataclass

import numpy as np

from surrogate.arrays import Floats, Ints

MIN_TO_RANK = 8


@dataclass(frozen=True)
class Score:
    rows: int
    error_pct: float
    """The mean absolute percentage error of the time."""
    tau: float | None
    """Kendall's rank correlation within a table."""
    top1_pct: float | None
    """How much slower the top-ranked configuration is than a table's best."""
    coverage_pct: float | None = None
    width: float | None = None
    """The median of an interval's upper end over its lower."""


def score(truth: Floats, forecast: Floats, tables: Ints) -> Score:
    """Score log times. `forecast` may have two more columns, with the ends of its interval."""
    from scipy.stats import kendalltau

    forecast, *ends = forecast.reshape(len(truth), -1).T
    groups = [np.flatnonzero(tables == table) for table in np.unique(tables)]
    rankable = [rows for rows in groups if len(rows) >= MIN_TO_RANK]
    taus = [np.nan_to_num(kendalltau(truth[rows], forecast[rows])[0]) for rows in rankable]
    regrets = [truth[rows][forecast[rows].argmin()] - truth[rows].min() for rows in rankable]

    def mean_pct(values: Floats) -> float:
        return 100 * float(np.mean([values[group].mean() for group in groups]))

    return Score(
        len(truth),
        mean_pct(np.abs(np.expm1(forecast - truth))),
        float(np.mean(taus)) if rankable else None,
        100 * float(np.expm1(np.mean(regrets))) if rankable else None,
        mean_pct(((ends[0] <= truth) & (truth <= ends[1])).astype(float)) if ends else None,
        float(np.exp(np.median(ends[1] - ends[0]))) if ends else None,
    )
