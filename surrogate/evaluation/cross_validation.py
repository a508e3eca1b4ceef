"""Scores the surrogate on kernel families and GPUs that were left out of its fit, beside simpler models.

The analytical model's constants and the compiler forecast are not refitted for each fold.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from perfmodel.calibration import shipped
from surrogate.arrays import Floats, Mask
from surrogate.evaluation.baselines import random_forest, roofline
from surrogate.evaluation.scores import Score, score
from surrogate.model.forecast import Basis
from surrogate.model.tier import Applied
from surrogate.training.conformal import CrossFit
from surrogate.training.examples import Examples
from surrogate.training.samples import Sample, table_numbers
from surrogate.training.train import LeftOutGpu, PowerExamples, left_out_gpus, swept_rows, widening


@dataclass(frozen=True)
class Group:
    """The scores on rows that were held out together: a kernel family or a GPU."""

    name: str
    scores: Mapping[str, Score]
    """By model: `surrogate`, `uncompiled`, `analytical`, `roofline`, `scaled_roofline` or `forest`."""
    basis: Basis = Basis.GPU


@dataclass(frozen=True)
class PowerScore:
    rows: int
    median_error_pct: float
    constant_error_pct: float
    """The median error of always predicting the median power."""


@dataclass(frozen=True)
class Evaluation:
    families: tuple[Group, ...]
    overall: Group
    gpus: tuple[Group, ...]
    power: PowerScore | None


def evaluate(samples: Sequence[Sample], max_folds: int, report: Callable[[str], None]) -> Evaluation:
    swept = swept_rows(samples)
    compiled, uncompiled = (Examples.of(swept, shipped(), compiled) for compiled in (True, False))
    folds = compiled.folds(max_folds)
    report(f"Leaving out each of {len(folds)} groups of families, from {len(swept):,} rows.")
    cross_fit, forest = CrossFit(compiled, folds), np.empty(len(swept))
    for fold in folds:
        forest[fold] = random_forest(compiled.take(~fold), compiled.take(fold).samples)
    forecasts = {
        "surrogate": _with_intervals(compiled, cross_fit.applied(), 0.0),
        "uncompiled": _with_intervals(uncompiled, CrossFit(uncompiled, folds).applied(), 0.0),
        "analytical": compiled.analytical,
        "roofline": roofline(swept),
        "forest": forest,
    }
    names = np.array([sample.row.family for sample in swept])
    families = [
        Group(name, _scores(compiled, forecasts, names == name)) for name in np.unique(names).tolist()
    ]
    report("Leaving out each GPU family.")
    tier = cross_fit.tier()
    gpus = left_out_gpus(samples, compiled, tier, shipped())
    power = PowerExamples.of(samples, shipped(), tier)
    return Evaluation(
        tuple(families),
        Group("all", _scores(compiled, forecasts, names != "")),
        tuple(_gpu_group(left_out_gpu, gpus) for left_out_gpu in gpus),
        _power_score(power, max_folds) if power else None,
    )


def _with_intervals(examples: Examples, applied: Applied, widened: float) -> Floats:
    return applied.around(examples.analytical + applied.shifts, widened)


def _scores(examples: Examples, forecasts: Mapping[str, Floats], chosen: Mask | slice) -> dict[str, Score]:
    tables, truth = table_numbers(examples.samples)[chosen], examples.truth[chosen]
    return {name: score(truth, forecast[chosen], tables) for name, forecast in forecasts.items()}


def _gpu_group(own: LeftOutGpu, gpus: Sequence[LeftOutGpu]) -> Group:
    examples, first = own.examples, own.examples.samples[0]
    other_families = [other for other in gpus if other.gpu.family != own.gpu.family]
    widened = widening(other_families) * own.gpu_distance.distance(own.gpu)
    # The roofline's scale comes from the same source on other GPUs, where there are any.
    others = [other.examples for other in gpus if other is not own]
    same_source = [other for other in others if other.samples[0].row.source == first.row.source]
    gaps = [other.truth - roofline(other.samples) for other in same_source or [own.trained_on]]
    bound = roofline(examples.samples)
    forecasts = {
        "surrogate": _with_intervals(examples, own.applied, widened),
        "analytical": examples.analytical,
        "roofline": bound,
        "scaled_roofline": bound + np.median(np.concatenate(gaps)),
        "forest": random_forest(own.trained_on, examples.samples),
    }
    name = own.gpu.name if first.swept else f"{own.gpu.name} ({first.row.source})"
    return Group(name, _scores(examples, forecasts, slice(None)), own.gpu_distance.basis(own.gpu))


def _power_score(power: PowerExamples, max_folds: int) -> PowerScore | None:
    folds, forecasts = power.examples.folds(max_folds), np.empty((2, len(power.shares)))
    if len(folds) < 2:
        return None
    for fold in folds:
        model = power.fit(~fold)
        forecasts[0, fold] = model.shares(power.activity.take(fold), power.examples.columns.take(fold))
        forecasts[1, fold] = np.median(power.shares[~fold])
    errors_pct = 100 * np.median(np.abs(forecasts / power.shares - 1), axis=1)
    return PowerScore(len(power.shares), *errors_pct.tolist())
