"""How good a set of forecasts is. Every table counts equally, whatever its number of rows."""

from dataclasses import dataclass

import numpy as np

from surrogate.arrays import Floats, Numbers

MIN_TO_RANK = 8


@dataclass(frozen=True)
class Score:
    rows: int
    error_pct: float
    """The mean absolute error of the time."""
    tau: float | None
    """Kendall's rank correlation within a table."""
    top1_pct: float | None
    """How much slower than a table's best the first ranked is."""
    coverage_pct: float | None = None
    width: float | None = None
    """The median of an interval's upper end over its lower."""


def score(truth: Floats, forecast: Floats, tables: Numbers) -> Score:
    """Times are logarithms. `forecast` may have two more columns, with the ends of its interval."""
    from scipy.stats import kendalltau

    forecast, *ends = forecast.reshape(len(truth), -1).T
    groups = [np.flatnonzero(tables == table) for table in np.unique(tables)]
    rivals = [group for group in groups if len(group) >= MIN_TO_RANK]
    taus = [np.nan_to_num(kendalltau(truth[rival], forecast[rival])[0]) for rival in rivals]
    regrets = [truth[rival][forecast[rival].argmin()] - truth[rival].min() for rival in rivals]

    def mean_pct(values: Floats) -> float:
        return 100 * float(np.mean([values[group].mean() for group in groups]))

    return Score(
        len(truth),
        mean_pct(np.abs(np.expm1(forecast - truth))),
        float(np.mean(taus)) if rivals else None,
        100 * float(np.expm1(np.mean(regrets))) if rivals else None,
        mean_pct(((ends[0] <= truth) & (truth <= ends[1])).astype(float)) if ends else None,
        float(np.exp(np.median(ends[1] - ends[0]))) if ends else None,
    )
