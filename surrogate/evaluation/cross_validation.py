"""Scores the learned model on kernels and GPUs that were left out of its fit, for `tuner evaluate`.

Each *family* of kernels (those of one script) is forecast by a fit on other families, and each GPU by a fit
on other GPUs. The analytical model's constants and its forecast of the compiler are not refitted for each
fold. A *family* of GPUs is those of one design, such as the H100 and the H200. The *swept* rows are those
from `tuner collect`, and a *tier* is a fitted correction with its interval. On kernels that were left out,
these predictors are scored side by side:

- `surrogate`: the analytical model with its learned correction, given the compiler's facts.
- `uncompiled`: the same without those facts.
- `analytical`: the analytical model alone.
- `roofline`: the time at the data sheet's peak rates. `scaled_roofline` multiplies it by one fitted factor.
- `forest`: a random forest on raw parameters and sizes.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from perfmodel.calibration import shipped
from surrogate.arrays import Floats, Mask
from surrogate.evaluation.baselines import random_forest, roofline
from surrogate.evaluation.scores import Score, score
from surrogate.model.forecast import Basis
from surrogate.model.tier import TierOutput
from surrogate.training.conformal import CrossFit
from surrogate.training.examples import Examples
from surrogate.training.samples import Sample, table_numbers
from surrogate.training.train import LeftOutGpu, PowerExamples, gpu_widening, left_out_gpus, swept_rows


@dataclass(frozen=True)
class Group:
    """The scores on rows that were held out together: a kernel family or a GPU."""

    name: str
    scores: Mapping[str, Score]
    """By the predictor's name."""
    basis: Basis = Basis.GPU
    """Whether the fit had seen this GPU, only its architecture, or neither."""


@dataclass(frozen=True)
class PowerScore:
    """The accuracy of the power model on families that were left out."""

    rows: int
    median_error_pct: float
    constant_error_pct: float
    """The median error of always predicting the median power."""


@dataclass(frozen=True)
class Evaluation:
    """The result of `tuner evaluate`."""

    families: tuple[Group, ...]
    overall: Group
    """All the families together."""
    gpus: tuple[Group, ...]
    power: PowerScore | None


def evaluate(samples: Sequence[Sample], max_folds: int, report: Callable[[str], None]) -> Evaluation:
    """Cross-validate on a dataset, and `report` the progress. With `max_folds` 0, each family is a fold."""
    swept = swept_rows(samples)
    compiled = Examples.of(swept, shipped(), compiled=True)
    uncompiled = Examples.of(swept, shipped(), compiled=False)
    folds = compiled.folds(max_folds)

    report(f"Leaving out each of {len(folds)} groups of families, from {len(swept):,} rows.")
    cross_fit = CrossFit(compiled, folds)
    forecasts = {
        "surrogate": _corrected(compiled, cross_fit.out_of_fold()),
        "uncompiled": _corrected(uncompiled, CrossFit(uncompiled, folds).out_of_fold()),
        "analytical": compiled.analytical,
        "roofline": roofline(swept),
        "forest": _forest_out_of_fold(compiled, folds),
    }
    row_families = np.array([sample.row.family for sample in swept])
    family_groups = [
        Group(family, _scores(compiled, forecasts, row_families == family))
        for family in np.unique(row_families).tolist()
    ]

    report("Leaving out each GPU family.")
    tier = cross_fit.tier()
    gpus = left_out_gpus(samples, compiled, tier, shipped())
    power = PowerExamples.of(samples, shipped(), tier)
    return Evaluation(
        families=tuple(family_groups),
        overall=Group("all", _scores(compiled, forecasts)),
        gpus=tuple(_gpu_group(left_out, gpus) for left_out in gpus),
        power=_power_score(power, max_folds) if power else None,
    )


def _corrected(examples: Examples, output: TierOutput, gpu_half_width: float = 0.0) -> Floats:
    """Return three columns: the corrected log times, and the two ends of their intervals."""
    return output.with_intervals(examples.analytical + output.shifts, gpu_half_width)


def _forest_out_of_fold(examples: Examples, folds: Sequence[Mask]) -> Floats:
    log_times = np.empty(len(examples.samples))
    for fold in folds:
        log_times[fold] = random_forest(examples.take(~fold), examples.take(fold).samples)
    return log_times


def _scores(
    examples: Examples, forecasts: Mapping[str, Floats], chosen: Mask | slice = slice(None)
) -> dict[str, Score]:
    """Score each predictor's forecasts on the chosen examples, or on all."""
    tables = table_numbers(examples.samples)[chosen]
    truth = examples.truth[chosen]
    return {name: score(truth, forecast[chosen], tables) for name, forecast in forecasts.items()}


def _gpu_group(left_out: LeftOutGpu, all_left_out: Sequence[LeftOutGpu]) -> Group:
    """Score one GPU. Even the rate at which its interval widens comes from the other families of GPUs."""
    gpu = left_out.gpu
    examples = left_out.examples
    other_families = [other for other in all_left_out if other.gpu.family != gpu.family]
    gpu_half_width = gpu_widening(other_families) * left_out.gpu_distance.distance(gpu)
    roofline_times = roofline(examples.samples)
    forecasts = {
        "surrogate": _corrected(examples, left_out.output, gpu_half_width),
        "analytical": examples.analytical,
        "roofline": roofline_times,
        "scaled_roofline": roofline_times + _roofline_gap(left_out, all_left_out),
        "forest": random_forest(left_out.trained_on, examples.samples),
    }
    first = examples.samples[0]
    return Group(
        name=gpu.name if first.swept else f"{gpu.name} ({first.row.source})",
        scores=_scores(examples, forecasts),
        basis=left_out.gpu_distance.basis(gpu),
    )


def _roofline_gap(left_out: LeftOutGpu, all_left_out: Sequence[LeftOutGpu]) -> float:
    """Return the median log time over the roofline on other GPUs, from the same source if possible."""
    source = left_out.examples.samples[0].row.source
    others = [other.examples for other in all_left_out if other is not left_out]
    same_source = [examples for examples in others if examples.samples[0].row.source == source]
    gaps = [examples.truth - roofline(examples.samples) for examples in same_source or [left_out.trained_on]]
    return float(np.median(np.concatenate(gaps)))


def _power_score(power: PowerExamples, max_folds: int) -> PowerScore | None:
    """Cross-validate the power model. Return None if only one family has power."""
    folds = power.examples.folds(max_folds)
    if len(folds) < 2:
        return None
    modelled = np.empty(len(power.shares))
    constant = np.empty(len(power.shares))
    for fold in folds:
        model = power.fit(~fold)
        modelled[fold] = model.shares(power.activity.take(fold), power.examples.columns.take(fold))
        constant[fold] = np.median(power.shares[~fold])

    def median_error_pct(predicted_shares: Floats) -> float:
        return 100 * float(np.median(np.abs(predicted_shares / power.shares - 1)))

    return PowerScore(
        rows=len(power.shares),
        median_error_pct=median_error_pct(modelled),
        constant_error_pct=median_error_pct(constant),
    )
