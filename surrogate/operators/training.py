"""Fits the operator model, and forecasts each family of GPUs from the others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration
from perfmodel.operators.cost import cost_of
from perfmodel.operators.operator import SIZE_FIELDS, Operator
from surrogate.arrays import Floats
from surrogate.model.power import fit_weights
from surrogate.model.trees import Columns, Trees, TreeSettings
from surrogate.operators.model import OperatorCorrection, OperatorModel, operator_features
from surrogate.operators.rates import RESOURCES, Parts, Rates, group_of
from surrogate.training.conformal import ERROR_PADDING, shortest_interval
from surrogate.training.train import PowerExamples

MAX_ROWS, MAX_FITTED_ROWS = 4000, 1800
"""The most rows of one series that are analysed, and that are fitted."""
HELD_BACK_EVERY = 8
"""One shape in this many is held out on every GPU, to calibrate the interval for measured GPUs."""
RESIDUAL = TreeSettings(
    rounds=220, depth=8, rate=0.08, smallest_leaf=10, column_share=0.25, overshoot_penalty=2.0
)
FAR_RESIDUAL = TreeSettings(
    rounds=120, depth=6, rate=0.1, smallest_leaf=50, column_share=0.4, overshoot_penalty=2.0
)
SPREAD = TreeSettings(
    rounds=60, depth=4, rate=0.1, outlier_distance=10.0, smallest_leaf=300, column_share=0.3
)
CEILING_SHARE = 0.1
_OF_THE_GPU = ("generation", "power_shortage")
_POWERED = ("idle", "busy_sms", "tensor", "l2", "dram")
_COARSE = (*(f"share_{name}" for name in RESOURCES), "in_launches", "kind", "element_bytes", "usual_library")
"""The ceiling's features. They leave out the tiling, so that a poor one does not raise the ceiling."""


@dataclass(frozen=True)
class Series:
    """Timings from one source, of one kind of call on one GPU."""

    table: str
    gpu: GpuSpec
    operator: Operator
    times_us: Floats
    eager: bool = False
    """Whether they include the host's time for the call."""


class OperatorSample:
    """A random subsample of a series, with its analytical cost."""

    def __init__(self, series: Series, calibration: Calibration) -> None:
        rows = np.random.default_rng(0).permutation(len(series.times_us))[:MAX_ROWS]
        self.series, self.times_us, operator = series, series.times_us[rows], series.operator.take(rows)
        self.cost = cost_of(operator, series.gpu, calibration)
        self.parts, self.group = Parts.of(self.cost, series.eager), group_of(self.cost)
        shapes = np.column_stack([getattr(operator, name) for name in SIZE_FIELDS]).astype(int).tolist()
        self.held_back = np.array([hash(tuple(shape)) % HELD_BACK_EVERY == 0 for shape in shapes])
        self.fitted = ~self.held_back & (np.cumsum(~self.held_back) <= MAX_FITTED_ROWS)
        self.weight = min(1.0, len(rows) / 500) ** 0.5


@dataclass(frozen=True)
class Outcome:
    """A sample's forecasts, from a fit that never saw its family of GPUs."""

    sample: OperatorSample
    time_us: Floats
    low_us: Floats
    high_us: Floats


class _Table:
    """The samples of one group as rows of features and log times, with `rates` applied."""

    def __init__(self, samples: Sequence[OperatorSample], rates: Rates) -> None:
        applied = [rates.apply(sample.parts) for sample in samples]
        every = [
            operator_features(sample.cost, shares, sample.series.eager)
            for sample, (_, shares) in zip(samples, applied, strict=True)
        ]
        self.columns, sizes = Columns.stacked(every), [len(sample.times_us) for sample in samples]
        self.truth = np.log(np.concatenate([sample.times_us for sample in samples]))
        self.base = np.log(np.concatenate([time_us for time_us, _ in applied]))
        self.families = np.repeat([sample.series.gpu.family for sample in samples], sizes)
        self.weights = np.repeat([sample.weight / len(sample.times_us) for sample in samples], sizes)
        self.held_back = np.concatenate([sample.held_back for sample in samples])
        self.fitted = np.concatenate([sample.fitted for sample in samples])
        self.ends = np.cumsum(sizes)[:-1]

    def fit(self, rows: Any, targets: Floats, settings: TreeSettings, without: Sequence[str] = ()) -> Trees:
        rows, names = rows & self.fitted, tuple(name for name in self.columns.names if name not in without)
        columns = Columns(names, self.columns.take(rows).select(names))
        return Trees.fit(columns, targets[rows], self.weights[rows], settings)


def _rates(samples: Sequence[OperatorSample]) -> Rates:
    return Rates.fit([(sample.parts, sample.times_us, sample.weight) for sample in samples])


def train(
    series: Sequence[Series], calibration: Calibration, power: PowerExamples
) -> tuple[OperatorModel, list[Outcome]]:
    """Fit the model, and cross-validate it by GPU family. Each group needs timings on two families.

    `power` comes from Triton kernels. Only the activities that an operator's demand also has are used.
    """
    weights = fit_weights(Columns(_POWERED, power.activity.select(_POWERED)), power.shares)
    samples = [OperatorSample(timings, calibration) for timings in series]
    without = {
        family: _rates([sample for sample in samples if sample.series.gpu.family != family])
        for family in {timings.gpu.family for timings in series}
    }
    rates, corrections, outcomes = _rates(samples), {}, []
    for group in sorted({sample.group for sample in samples}):
        own = [sample for sample in samples if sample.group == group]
        corrections[group], forecasts = _correct(own, rates, without)
        outcomes += [Outcome(sample, *np.exp(rows).T) for sample, rows in zip(own, forecasts, strict=True)]
    return OperatorModel(calibration, rates, corrections, weights), outcomes


def _correct(
    samples: Sequence[OperatorSample], rates: Rates, without: dict[str, Rates]
) -> tuple[OperatorCorrection, list[Floats]]:
    """Fit one group's correction. Also return each sample's log times and intervals, out of fold."""
    table = _Table(samples, rates)
    folds = {family: table.families == family for family in np.unique(table.families)}
    forecasts, spreads = np.empty_like(table.truth), np.empty_like(table.truth)
    half_widths = np.empty((len(table.truth), 2))
    for family, fold in folds.items():
        fold_table = _Table(samples, without[family])
        trees = fold_table.fit(~fold, fold_table.truth - fold_table.base, FAR_RESIDUAL, _OF_THE_GPU)
        forecasts[fold] = fold_table.base[fold] + trees.predict(fold_table.columns.take(fold))
    errors = table.truth - forecasts
    log_errors = np.log(np.abs(errors) + ERROR_PADDING)
    for fold in folds.values():
        spreads[fold] = np.exp(table.fit(~fold, log_errors, SPREAD).predict(table.columns.take(fold)))
    for fold in folds.values():
        half_widths[fold] = shortest_interval((errors / spreads)[~fold], table.weights[~fold])
    offsets = np.column_stack([0 * errors, -half_widths[:, 0], half_widths[:, 1]])
    left_out = forecasts[:, None] + spreads[:, None] * offsets

    residuals, rows = table.truth - table.base, table.held_back
    residual, spread = table.fit(True, residuals, RESIDUAL), table.fit(True, log_errors, SPREAD)
    unseen = table.columns.take(rows)
    near_scores = (residuals[rows] - residual.predict(unseen)) / np.exp(spread.predict(unseen))
    coarse = Columns(_COARSE, table.columns.select(_COARSE)).take(table.fitted)
    correction = OperatorCorrection(
        *(residual, table.fit(True, residuals, FAR_RESIDUAL, _OF_THE_GPU)),
        *(spread, Trees.fit_quantile(coarse, residuals[table.fitted], CEILING_SHARE)),
        near=shortest_interval(near_scores, table.weights[rows]),
        far=shortest_interval(errors / spreads, table.weights),
    )
    return correction, np.split(left_out, table.ends)
