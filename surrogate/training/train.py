"""Builds a model from samples. The same samples give the same model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from collectors.errors import InputError
from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration, shipped
from surrogate.arrays import Floats, Mask
from surrogate.model.features import features
from surrogate.model.gpu_distance import MIN_WIDENING, GpuDistance
from surrogate.model.kernel_model import Model, Tiers
from surrogate.model.power import PowerModel, activities
from surrogate.model.tier import Applied, Tier
from surrogate.model.trees import Columns
from surrogate.training.compiler_fit import refit_compilers
from surrogate.training.conformal import CrossFit, analytical_tier, needed_widening
from surrogate.training.examples import Examples, batches
from surrogate.training.samples import Sample, subsampled, table_numbers, timed

ROWS_PER_TABLE = 28
FOLDS = 8
MIN_FAMILIES = 3
MIN_POWER_ROWS = 30


def train(samples: Sequence[Sample], report: Callable[[str], None]) -> Model:
    """Fit a model on swept rows. Imported rows are mostly winners, so they only calibrate the intervals."""
    swept = swept_rows(samples)
    report(f"Fitting {len(swept):,} timed rows of {len({sample.row.family for sample in swept})} families.")
    calibration = refit_compilers(shipped(), [sample for sample in samples if sample.swept])
    examples = [Examples.of(swept, calibration, compiled) for compiled in (True, False)]
    tiers = Tiers(*(CrossFit(example, example.folds(FOLDS)).tier() for example in examples))
    report("Calibrating on GPUs left out, and fitting power.")
    others = left_out_gpus(samples, examples[0], tiers.compiled, calibration)
    gpu_distance = replace(GpuDistance.of([sample.gpu for sample in swept]), widening=widening(others))
    power = PowerExamples.of(samples, calibration, tiers.compiled)
    analytical_tiers = Tiers(*map(analytical_tier, examples))
    return Model(calibration, tiers, analytical_tiers, gpu_distance, power.fit() if power else None)


def swept_rows(samples: Sequence[Sample]) -> list[Sample]:
    swept = subsampled([sample for sample in timed(samples) if sample.swept], ROWS_PER_TABLE)
    if len({sample.row.family for sample in swept}) < MIN_FAMILIES:
        raise InputError(
            f"intervals need timed rows of at least {MIN_FAMILIES} kernel families from `tuner collect`. "
            "Add datasets, or keep the built-in corpus."
        )
    return swept


@dataclass(frozen=True)
class LeftOutGpu:
    """One GPU's rows, forecast by a fit without them."""

    gpu: GpuSpec
    examples: Examples
    trained_on: Examples
    applied: Applied
    gpu_distance: GpuDistance


def left_out_gpus(
    samples: Sequence[Sample], swept: Examples, full: Tier, calibration: Calibration
) -> list[LeftOutGpu]:
    """Forecast each GPU with its family left out of the fit, or only itself if no other family was swept."""
    imported = subsampled([sample for sample in timed(samples) if not sample.swept], ROWS_PER_TABLE)
    sources = [swept, *([Examples.of(imported, calibration, True)] if imported else [])]
    found = []
    for examples in sources:
        for gpu in sorted({sample.gpu for sample in examples.samples}, key=lambda gpu: gpu.name):
            kept = np.array([sample.gpu.family != gpu.family for sample in swept.samples])
            kept = kept if kept.any() else np.array([sample.gpu != gpu for sample in swept.samples])
            rest = swept.take(kept)
            if len({sample.row.family for sample in rest.samples}) >= MIN_FAMILIES:
                tier = full if kept.all() else CrossFit(rest, rest.folds(FOLDS // 2)).tier()
                own = examples.take(np.array([sample.gpu == gpu for sample in examples.samples]))
                gpu_distance = GpuDistance.of([sample.gpu for sample in rest.samples])
                found.append(LeftOutGpu(gpu, own, rest, tier.apply(own.columns), gpu_distance))
    return found


def widening(gpus: Sequence[LeftOutGpu]) -> float:
    """The `GpuDistance.widening` that covers the worst of these GPUs."""
    needs = [MIN_WIDENING]
    for left_out in gpus:
        if distance := left_out.gpu_distance.distance(left_out.gpu):
            tables = table_numbers(left_out.examples.samples)
            errors, weights = (
                left_out.examples.residuals - left_out.applied.shifts,
                1 / np.bincount(tables)[tables],
            )
            needs.append(needed_widening(errors, left_out.applied.half_widths(), distance, weights))
    return max(needs)


@dataclass(frozen=True)
class PowerExamples:
    examples: Examples
    activity: Columns
    shares: Floats
    """The measured power, as a share of the power limit."""

    @staticmethod
    def of(samples: Sequence[Sample], calibration: Calibration, tier: Tier) -> "PowerExamples | None":
        """Return None if too few rows have power. Activity uses the forecast time, as a prediction must."""
        unshared = [sample for sample in samples if not sample.row.shared]
        powered = [sample for sample in unshared if sample.row.power_w and sample.row.time_us]
        if len(powered) < MIN_POWER_ROWS:
            return None
        groups = batches(powered, calibration, True)
        powered = [powered[index] for indices, _ in groups for index in indices]
        parts = []
        for _, batch in groups:
            time_us = batch.timing.time_us * np.exp(tier.apply(features(batch)).shifts)
            parts.append(activities(batch.demand, batch.timing, batch.gpu, time_us))
        shares = np.array([(sample.row.power_w or 0.0) / sample.gpu.power_limit_w for sample in powered])
        return PowerExamples(Examples.of(powered, calibration, True), Columns.stacked(parts), shares)

    def fit(self, chosen: slice | Mask = slice(None)) -> PowerModel:
        activity, columns = self.activity.take(chosen), self.examples.columns.take(chosen)
        return PowerModel.fit(activity, columns, self.shares[chosen])
