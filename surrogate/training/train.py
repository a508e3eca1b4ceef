"""Builds a model from samples. The same samples give the same model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from collectors.errors import InputError
from perfmodel.calibration import Calibration, shipped
from surrogate.arrays import Floats, Mask
from surrogate.model.features import features
from surrogate.model.gpu_distance import MIN_WIDENING, GpuDistance
from surrogate.model.kernel_model import Model, Tier, Tiers
from surrogate.model.power import PowerModel, activities
from surrogate.model.trees import Columns
from surrogate.training.compiler_fit import refit_compilers
from surrogate.training.conformal import CrossFit, analytical_tier, needed_widening
from surrogate.training.examples import Examples, batches
from surrogate.training.samples import Sample, table_numbers, thinned, timed

ROWS_PER_TABLE = 28
FOLDS = 8
MIN_FAMILIES = 3
MIN_POWER_ROWS = 30


def train(samples: Sequence[Sample], report: Callable[[str], None]) -> Model:
    """Imported rows are mostly winners, and would bias the fit. They only calibrate the intervals."""
    swept = swept_rows(samples)
    report(f"Fitting {len(swept):,} timed rows of {len({sample.row.family for sample in swept})} families.")
    calibration = refit_compilers(shipped(), [sample for sample in samples if sample.swept])
    examples = [Examples.of(swept, calibration, compiled) for compiled in (True, False)]
    tiers = Tiers(*(CrossFit(example, example.folds(FOLDS)).tier() for example in examples))
    report("Calibrating on GPUs left out, and fitting power.")
    others = left_out_gpus(samples, examples[0], tiers.compiled, calibration)
    reach = replace(GpuDistance.of([sample.gpu for sample in swept]), widening=widening(others))
    power = PowerExamples.of(samples, calibration, tiers.compiled)
    return Model(
        calibration, tiers, Tiers(*map(analytical_tier, examples)), reach, power.fit() if power else None
    )


def swept_rows(samples: Sequence[Sample]) -> list[Sample]:
    swept = thinned([sample for sample in timed(samples) if sample.swept], ROWS_PER_TABLE)
    if len({sample.row.family for sample in swept}) < MIN_FAMILIES:
        raise InputError(
            f"intervals need timed rows of at least {MIN_FAMILIES} kernel families from `tuner collect`. "
            "Add datasets, or keep the built-in corpus."
        )
    return swept


@dataclass(frozen=True)
class LeftOutGpu:
    """One GPU's rows, forecast by a fit without them."""

    examples: Examples
    trained_on: Examples
    applied: Floats
    """As from `Tier.apply`."""
    reach: GpuDistance


def left_out_gpus(
    samples: Sequence[Sample], swept: Examples, full: Tier, calibration: Calibration
) -> list[LeftOutGpu]:
    """A GPU's whole family is left out. If no other family was swept, only the GPU itself is."""
    imported = thinned([sample for sample in timed(samples) if not sample.swept], ROWS_PER_TABLE)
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
                reach = GpuDistance.of([sample.gpu for sample in rest.samples])
                found.append(LeftOutGpu(own, rest, tier.apply(own.columns), reach))
    return found


def widening(gpus: Sequence[LeftOutGpu]) -> float:
    """Enough for the worst of these GPUs."""
    needs = [MIN_WIDENING]
    for left_out_gpu in gpus:
        examples, tables = left_out_gpu.examples, table_numbers(left_out_gpu.examples.samples)
        if distance := left_out_gpu.reach.distance(examples.samples[0].gpu):
            errors, weights = examples.residuals - left_out_gpu.applied[:, 0], 1 / np.bincount(tables)[tables]
            needs.append(needed_widening(errors, left_out_gpu.applied[:, 1:], distance, weights))
    return max(needs)


@dataclass(frozen=True)
class PowerExamples:
    examples: Examples
    activity: Columns
    shares: Floats
    """Of the power limit."""

    @staticmethod
    def of(samples: Sequence[Sample], calibration: Calibration, tier: Tier) -> "PowerExamples | None":
        """Activity is taken at the forecast time, since that is all that a prediction has."""
        powered = [
            sample
            for sample in samples
            if sample.row.power_w and sample.row.time_us and not sample.row.shared
        ]
        if len(powered) < MIN_POWER_ROWS:
            return None
        groups = batches(powered, calibration, True)
        powered = [powered[place] for places, _ in groups for place in places]
        parts = [
            activities(
                *(batch.demand, batch.timing, batch.gpu),
                batch.timing.time_us * np.exp(tier.apply(features(batch))[:, 0]),
            )
            for _, batch in groups
        ]
        shares = np.array([(sample.row.power_w or 0.0) / sample.gpu.power_limit_w for sample in powered])
        return PowerExamples(Examples.of(powered, calibration, True), Columns.stacked(parts), shares)

    def fit(self, chosen: slice | Mask = slice(None)) -> PowerModel:
        return PowerModel.fit(
            self.activity.take(chosen), self.examples.columns.take(chosen), self.shares[chosen]
        )
