"""Builds a model from samples. The same samples give the same model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from collectors.errors import InputError
from perfmodel.calibration import Calibration, shipped
from surrogate.arrays import Floats, Mask
from surrogate.compiler_fit import refit_compilers
from surrogate.conformal import CrossFit, analytical_tier, needed_widening
from surrogate.examples import Examples, batches
from surrogate.features import features
from surrogate.model import Model, Tier, Tiers
from surrogate.power import PowerModel, activities
from surrogate.reach import LEAST_WIDENING, Reach
from surrogate.samples import Sample, table_numbers, thinned, timed
from surrogate.trees import Columns

ROWS_PER_TABLE = 28
FOLDS = 8
FEWEST_FAMILIES = 3
FEWEST_POWER_ROWS = 30


def train(samples: Sequence[Sample], report: Callable[[str], None]) -> Model:
    """Imported rows are mostly winners, and would bias the fit. They only calibrate the intervals."""
    swept = swept_rows(samples)
    report(f"Fitting {len(swept):,} timed rows of {len({each.row.family for each in swept})} families.")
    calibration = refit_compilers(shipped(), [each for each in samples if each.swept])
    examples = [Examples.of(swept, calibration, compiled) for compiled in (True, False)]
    tiers = Tiers(*(CrossFit(each, each.folds(FOLDS)).tier() for each in examples))
    report("Calibrating on GPUs left out, and fitting power.")
    others = left_out_gpus(samples, examples[0], tiers.compiled, calibration)
    reach = replace(Reach.of([each.gpu for each in swept]), widening=widening(others))
    power = PowerExamples.of(samples, calibration, tiers.compiled)
    return Model(
        calibration, tiers, Tiers(*map(analytical_tier, examples)), reach, power.fit() if power else None
    )


def swept_rows(samples: Sequence[Sample]) -> list[Sample]:
    swept = thinned([each for each in timed(samples) if each.swept], ROWS_PER_TABLE)
    if len({each.row.family for each in swept}) < FEWEST_FAMILIES:
        raise InputError(
            f"intervals need timed rows of at least {FEWEST_FAMILIES} kernel families from `tuner collect`. "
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
    reach: Reach


def left_out_gpus(
    samples: Sequence[Sample], swept: Examples, full: Tier, calibration: Calibration
) -> list[LeftOutGpu]:
    """A GPU's whole family is left out. If no other family was swept, only the GPU itself is."""
    imported = thinned([each for each in timed(samples) if not each.swept], ROWS_PER_TABLE)
    sources = [swept, *([Examples.of(imported, calibration, True)] if imported else [])]
    found = []
    for examples in sources:
        for gpu in sorted({each.gpu for each in examples.samples}, key=lambda each: each.name):
            kept = np.array([each.gpu.family != gpu.family for each in swept.samples])
            kept = kept if kept.any() else np.array([each.gpu != gpu for each in swept.samples])
            rest = swept.take(kept)
            if len({each.row.family for each in rest.samples}) >= FEWEST_FAMILIES:
                tier = full if kept.all() else CrossFit(rest, rest.folds(FOLDS // 2)).tier()
                own = examples.take(np.array([each.gpu == gpu for each in examples.samples]))
                reach = Reach.of([each.gpu for each in rest.samples])
                found.append(LeftOutGpu(own, rest, tier.apply(own.columns), reach))
    return found


def widening(gpus: Sequence[LeftOutGpu]) -> float:
    """Enough for the worst of these GPUs."""
    needs = [LEAST_WIDENING]
    for each in gpus:
        examples, tables = each.examples, table_numbers(each.examples.samples)
        if distance := each.reach.distance(examples.samples[0].gpu):
            errors, weights = examples.residuals - each.applied[:, 0], 1 / np.bincount(tables)[tables]
            needs.append(needed_widening(errors, each.applied[:, 1:], distance, weights))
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
        powered = [each for each in samples if each.row.power_w and each.row.time_us and not each.row.shared]
        if len(powered) < FEWEST_POWER_ROWS:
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
        shares = np.array([(each.row.power_w or 0.0) / each.gpu.power_limit_w for each in powered])
        return PowerExamples(Examples.of(powered, calibration, True), Columns.stacked(parts), shares)

    def fit(self, chosen: slice | Mask = slice(None)) -> PowerModel:
        return PowerModel.fit(
            self.activity.take(chosen), self.examples.columns.take(chosen), self.shares[chosen]
        )
