"""Fits the model of library operators to public timings, and cross-validates it by family of GPUs.

The timings come in *series*, each of one kind of call on one GPU. First `Rates` are fitted to all the series:
factors on the analytical time of each resource. Then each *group* of operators, such as the matrix products,
gets gradient-boosted trees for the remaining error in log time (the *residual*) and for that error's size
(the *spread*). The interval is a multiple of the spread that covers 90% of the errors, and is calibrated
twice:

- *near*, for a GPU that was measured, on shapes that are held back from the trees.
- *far*, for any other GPU, on forecasts from fits that leave out each family of GPUs in turn.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration
from perfmodel.operators.cost import cost_of
from perfmodel.operators.operator import SIZE_FIELDS, Operator
from surrogate.arrays import Floats, Mask
from surrogate.model.power import fit_weights
from surrogate.model.trees import Columns, Trees, TreeSettings
from surrogate.operators.labels import group_of
from surrogate.operators.model import OperatorCorrection, OperatorModel, operator_features
from surrogate.operators.rates import RESOURCES, Parts, Rates, TimedParts
from surrogate.training.conformal import ERROR_PADDING, shortest_interval
from surrogate.training.train import PowerExamples

MAX_ROWS = 4000
"""The most rows of one series that are analysed."""
MAX_FITTED_ROWS = 1800
"""The most rows of one series that trees are fitted on."""
FULL_WEIGHT_ROWS = 500
"""A shorter series weighs less, by the root of its length."""
HELD_BACK_EVERY = 8
"""One shape in this many is held back, the same on every GPU."""
RESIDUAL = TreeSettings(
    rounds=220, depth=8, rate=0.08, smallest_leaf=10, column_share=0.25, overshoot_penalty=2.0
)
FAR_RESIDUAL = TreeSettings(
    rounds=120, depth=6, rate=0.1, smallest_leaf=50, column_share=0.4, overshoot_penalty=2.0
)
FAR_RESIDUAL_OF_PRODUCTS = TreeSettings(
    rounds=250, depth=8, rate=0.06, smallest_leaf=20, column_share=0.25, overshoot_penalty=2.0
)
"""All of a vendor's GPUs run one library of products, so finer detail carries over to another of them."""
SPREAD = TreeSettings(
    rounds=60, depth=4, rate=0.1, outlier_distance=10.0, smallest_leaf=300, column_share=0.3
)
CEILING_SHARE = 0.1
"""The *ceiling* on an operator's speed is the time that the fastest tenth of similar calls reach."""
_GPU_FEATURES = ("generation", "power_shortage")
"""The features that would tell the training GPUs apart, and so are hidden from the trees for other GPUs."""
_CEILING_FEATURES = (
    *(f"share_{resource}" for resource in RESOURCES),
    "in_launches",
    "kind",
    "element_bytes",
    "usual_library",
)
"""They leave out the tiling, so that a poor tiling does not excuse a slow time."""
_POWER_ACTIVITIES = ("idle", "busy_sms", "tensor", "l2", "dram")
"""The activities of a Triton kernel that the description of an operator also has."""


@dataclass(frozen=True)
class Series:
    """Timings from one source, of one kind of call on one GPU."""

    table: str
    """The name under which the series is scored."""
    gpu: GpuSpec
    operator: Operator
    """Its sizes are arrays, with an element for each timing."""
    times_us: Floats
    eager: bool = False
    """Whether the timings include the host's time for the call."""


class OperatorSample:
    """A random subsample of a series, with its analytical cost."""

    def __init__(self, series: Series, calibration: Calibration) -> None:
        rows = np.random.default_rng(0).permutation(len(series.times_us))[:MAX_ROWS]
        operator = series.operator.take(rows)
        self.series = series
        self.times_us = series.times_us[rows]
        self.cost = cost_of(operator, series.gpu, calibration)
        self.parts = Parts.of(self.cost, series.eager)
        self.group = group_of(self.cost)
        self.weight: float = min(1.0, len(rows) / FULL_WEIGHT_ROWS) ** 0.5

        shapes = np.column_stack([getattr(operator, name) for name in SIZE_FIELDS]).astype(int).tolist()
        # The hash of a tuple of integers is the same in every process.
        self.held_back = np.array([hash(tuple(shape)) % HELD_BACK_EVERY == 0 for shape in shapes])
        self.fitted = ~self.held_back & (np.cumsum(~self.held_back) <= MAX_FITTED_ROWS)


@dataclass(frozen=True)
class LeftOutForecast:
    """A sample's forecasts and their intervals, from a fit that never saw its family of GPUs."""

    sample: OperatorSample
    time_us: Floats
    low_us: Floats
    high_us: Floats


def train(
    series: Sequence[Series], calibration: Calibration, power: PowerExamples
) -> tuple[OperatorModel, list[LeftOutForecast]]:
    """Fit the model, and cross-validate it. Each group needs timings on two families of GPUs.

    The timings have no power, so the weights of power come from the Triton kernels in `power`.
    """
    samples = [OperatorSample(timings, calibration) for timings in series]
    rates = _fit_rates(samples)
    rates_without_family = {}
    for family in {timings.gpu.family for timings in series}:
        others = [sample for sample in samples if sample.series.gpu.family != family]
        rates_without_family[family] = _fit_rates(others)

    corrections = {}
    forecasts = []
    for group in sorted({sample.group for sample in samples}):
        group_samples = [sample for sample in samples if sample.group == group]
        rows = _GroupRows(group_samples, rates)
        validation = _FamilyValidation(rows, rates_without_family)
        corrections[group] = _fit_correction(rows, validation)
        forecasts += validation.forecasts()
    model = OperatorModel(
        calibration=calibration,
        rates=rates,
        corrections=corrections,
        power_weights=fit_weights(power.activity.only(_POWER_ACTIVITIES), power.shares),
    )
    return model, forecasts


def _fit_rates(samples: Sequence[OperatorSample]) -> Rates:
    return Rates.fit([TimedParts(sample.parts, sample.times_us, sample.weight) for sample in samples])


class _GroupRows:
    """The timings of one group's samples, one after another, with their features under given rates."""

    def __init__(self, samples: Sequence[OperatorSample], rates: Rates) -> None:
        base_times_us = []
        features = []
        for sample in samples:
            time_us, shares = rates.apply(sample.parts)
            base_times_us.append(time_us)
            features.append(operator_features(sample.cost, shares, sample.series.eager))
        self.samples = samples
        self.columns = Columns.stacked(features)
        self.truth = np.log(np.concatenate([sample.times_us for sample in samples]))
        self.base = np.log(np.concatenate(base_times_us))
        """The log times that the rates give, before any trees."""
        self.residuals = self.truth - self.base

        self.row_counts = [len(sample.times_us) for sample in samples]
        self.families = np.repeat([sample.series.gpu.family for sample in samples], self.row_counts)
        self.weights = np.repeat(
            [sample.weight / len(sample.times_us) for sample in samples], self.row_counts
        )
        self.held_back = np.concatenate([sample.held_back for sample in samples])
        self.fitted = np.concatenate([sample.fitted for sample in samples])

    def fit_far_residual(self, left_out: Mask | None = None) -> Trees:
        """Fit the trees for a GPU that has no timings, but for the rows in `left_out`."""
        settings = FAR_RESIDUAL_OF_PRODUCTS if self.samples[0].group == "product" else FAR_RESIDUAL
        return self.fit(self.residuals, settings, left_out, hidden_features=_GPU_FEATURES)

    def fit(
        self,
        targets: Floats,
        settings: TreeSettings,
        left_out: Mask | None = None,
        hidden_features: Sequence[str] = (),
    ) -> Trees:
        """Fit trees on the rows that are meant for fitting, but for those in `left_out`."""
        rows = self.fitted if left_out is None else self.fitted & ~left_out
        names = [name for name in self.columns.names if name not in hidden_features]
        return Trees.fit(self.columns.take(rows).only(names), targets[rows], self.weights[rows], settings)


class _FamilyValidation:
    """The errors and spreads of a group's rows, each from a fit that never saw its family of GPUs."""

    def __init__(self, rows: _GroupRows, rates_without_family: Mapping[str, Rates]) -> None:
        self._rows = rows
        self._folds = {family: rows.families == family for family in np.unique(rows.families)}
        self._log_times = np.empty_like(rows.truth)
        for family, fold in self._folds.items():
            unaware = _GroupRows(rows.samples, rates_without_family[family])
            trees = unaware.fit_far_residual(left_out=fold)
            self._log_times[fold] = unaware.base[fold] + trees.predict(unaware.columns.take(fold))
        errors = rows.truth - self._log_times
        self.log_error_sizes = np.log(np.abs(errors) + ERROR_PADDING)
        """Levelled between the families, since the size of one family's errors says nothing of another's."""
        overall = np.average(self.log_error_sizes, weights=rows.weights)
        for fold in self._folds.values():
            self.log_error_sizes[fold] += overall - np.average(
                self.log_error_sizes[fold], weights=rows.weights[fold]
            )

        self._spreads = np.empty_like(rows.truth)
        for fold in self._folds.values():
            trees = rows.fit(self.log_error_sizes, SPREAD, left_out=fold, hidden_features=_GPU_FEATURES)
            self._spreads[fold] = np.exp(trees.predict(rows.columns.take(fold)))
        self.errors_in_spreads = errors / self._spreads

    def far_half_widths(self, without_family: str | None = None) -> tuple[float, ...]:
        """Return half-widths, in spreads, that should cover another family, whose rows all miss together.

        Each is the median of what the families need, or more, the fewer they are.
        """
        intervals = [
            shortest_interval(self.errors_in_spreads[fold], self._rows.weights[fold])
            for family, fold in self._folds.items()
            if family != without_family
        ]
        covered_share = min(1.0, 0.5 + 2 / len(intervals))
        return tuple(np.quantile(intervals, covered_share, axis=0).round(4).tolist())

    def forecasts(self) -> list[LeftOutForecast]:
        """Return each sample's forecasts, with intervals that are calibrated on the other families."""
        rows = self._rows
        offsets = np.zeros((len(rows.truth), 3))  # Of the time and of its two ends, in spreads.
        for family, fold in self._folds.items():
            below, above = self.far_half_widths(without_family=family)
            offsets[fold] = (0.0, -below, above)
        times_us = np.exp(self._log_times[:, None] + self._spreads[:, None] * offsets)
        sample_ends = np.cumsum(rows.row_counts)[:-1]
        forecasts = []
        for sample, sample_times_us in zip(rows.samples, np.split(times_us, sample_ends), strict=True):
            time_us, low_us, high_us = sample_times_us.T
            forecasts.append(LeftOutForecast(sample=sample, time_us=time_us, low_us=low_us, high_us=high_us))
        return forecasts


def _fit_correction(rows: _GroupRows, validation: _FamilyValidation) -> OperatorCorrection:
    """Fit one group's trees on all the families of GPUs, and calibrate its two intervals."""
    residual = rows.fit(rows.residuals, RESIDUAL)
    spread = rows.fit(validation.log_error_sizes, SPREAD, hidden_features=_GPU_FEATURES)
    held_back = rows.columns.take(rows.held_back)
    held_back_errors = rows.residuals[rows.held_back] - residual.predict(held_back)
    held_back_spreads = np.exp(spread.predict(held_back))
    ceiling_columns = rows.columns.only(_CEILING_FEATURES).take(rows.fitted)
    return OperatorCorrection(
        residual=residual,
        far_residual=rows.fit_far_residual(),
        spread=spread,
        ceiling=Trees.fit_quantile(ceiling_columns, rows.residuals[rows.fitted], CEILING_SHARE),
        near=shortest_interval(held_back_errors / held_back_spreads, rows.weights[rows.held_back]),
        far=validation.far_half_widths(),
    )
