"""Draws questions with known answers from a dataset, to train and to score a language model as a forecaster.

A *question* imitates one moment of a search. It comes from a *table*: the configurations of one kernel that
were timed at one shape. A fast configuration is the reference, a few others count as measured already, and
the model is asked about a candidate. The answer is an *outcome*: failure, or a bin of speed-up over the
reference. A kernel's *family* is the script that it comes from, and some families are left out of every fit,
for scoring.
"""

import itertools
import math
import random
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from collectors.errors import InputError
from collectors.records.outcomes import Status
from surrogate.arrays import Floats
from surrogate.llm.outcomes import FAILURE, LETTERS, binned, log_score, outcome_of
from surrogate.llm.prompts import ConfigSummary, about_config
from surrogate.model.kernel_model import Model, Tiers
from surrogate.model.storage import ANALYTICAL, choose_model
from surrogate.model.tier import Tier
from surrogate.model.trees import Trees
from surrogate.training.conformal import RESIDUAL
from surrogate.training.examples import Examples
from surrogate.training.samples import Sample, by_table, subsampled, timed

LEFT_OUT_EVERY = 4
"""One family in this many is left out."""
MIN_ROWS = 24
"""The fewest timed configurations that a table needs."""
MEASURED_BEFORE = 8
LEADING_SHARE = 0.3
"""The fastest share of a table, from which the reference and half of the candidates are drawn."""
FAILING_SHARE = 0.15
"""The share of a table's questions that ask about a failing row. Sweeps hold few, so they are oversampled."""

# The baseline that turns the forecasts of XGBoost's trees into probabilities.
BASELINE_ROWS_PER_TABLE = 6
BASELINE_QUESTIONS = 600
BASE_DEVIATIONS = (0.02, 0.04, 0.07, 0.1, 0.15, 0.2)
DEVIATION_SLOPES = (0, 0.15, 0.3, 0.5)
"""A forecast's standard deviation is a base plus a slope times its size. The best pair of these is taken."""


@dataclass(frozen=True)
class Question:
    """A prompt about one candidate, with its true outcome and what the baseline's trees make of it."""

    family: str
    prompt: str
    outcome: int
    log_speed_up: float
    """The log speed-up that the trees forecast."""
    exceeds_limit: bool
    """Whether the candidate is forecast to need more of some resource than the GPU has."""


class QuestionSet:
    """A source of questions from a dataset. Constructing it raises InputError if the dataset is too small."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        plain = [sample for sample in samples if not sample.is_transformed]
        cold = [sample for sample in plain if sample.swept and sample.row.method == "cold"]
        failed = [sample for sample in cold if sample.row.status != Status.OK]
        tables = by_table([*timed(cold), *failed]).values()
        self._tables = [table for table in tables if len(timed(table)) >= MIN_ROWS]
        families = sorted({table[0].row.family for table in self._tables})
        if len(families) < 2:
            raise InputError(
                f"it needs two families with {MIN_ROWS} timed configurations of a shape. Keep the corpus."
            )
        self.left_out = families[::LEFT_OUT_EVERY]
        self._model = _fit_baseline(
            timed(sample for sample in cold if sample.row.family not in self.left_out)
        )

    def questions(self, count: int, left_out: bool, seed: int = 0) -> list[Question]:
        """Draw questions from the families that are left out, or from the others, taking each in turn."""
        tables_by_family = defaultdict(list)
        for table in self._tables:
            family = table[0].row.family
            if (family in self.left_out) == left_out:
                tables_by_family[family].append(table)
        rng = random.Random(seed)
        turns = itertools.islice(itertools.cycle(tables_by_family.values()), count)
        return [self._draw_question(rng.choice(family_tables), rng) for family_tables in turns]

    def baselines(self, questions: Sequence[Question]) -> dict[str, Floats]:
        """Forecast the questions with two baselines, both fitted on the families that are not left out.

        `class prior` always gives each outcome's overall frequency. `XGBoost` bins the trees' forecast.
        """
        known = self.questions(BASELINE_QUESTIONS, left_out=False)
        counts = np.bincount([question.outcome for question in known], minlength=len(LETTERS)) + 1.0
        return {
            "class prior": np.tile(counts / counts.sum(), (len(questions), 1)),
            "XGBoost": _binned_tree_forecasts(known, questions),
        }

    def _draw_question(self, table: Sequence[Sample], rng: random.Random) -> Question:
        samples = _draw_search_state(table, rng)
        gpu = samples[0].gpu
        uncompiled_cases = [(sample.plan.workload, sample.plan.options, None) for sample in samples]
        forecasts = self._model.forecast(uncompiled_cases, gpu)
        reference, candidate, *measured = (
            ConfigSummary(sample.row.config, forecast, sample.row.time_us)
            for sample, forecast in zip(samples, forecasts, strict=True)
        )
        assert reference.time_us
        speed_up = reference.time_us / candidate.time_us if candidate.time_us else None
        return Question(
            family=samples[0].row.family,
            prompt=about_config(gpu.name, reference, candidate, measured),
            outcome=outcome_of(speed_up),
            log_speed_up=math.log(reference.forecast.time_us / candidate.forecast.time_us),
            exceeds_limit=bool(candidate.forecast.exceeded),
        )


def _draw_search_state(table: Sequence[Sample], rng: random.Random) -> list[Sample]:
    """Draw a reference, then a candidate, and then the configurations that count as measured."""
    working = [sample for sample in table if sample.row.time_us]
    failing = [sample for sample in table if not sample.row.time_us]
    working.sort(key=lambda sample: sample.row.time_us or 0)
    leaders = working[: int(LEADING_SHARE * len(working))]
    reference, fast_candidate = rng.sample(leaders, 2)
    others = [sample for sample in table if sample is not reference]
    *measured, any_candidate = rng.sample(others, MEASURED_BEFORE + 1)
    candidate = rng.choice([fast_candidate, any_candidate])
    if failing and rng.random() < FAILING_SHARE:
        candidate = rng.choice(failing)
    return [reference, candidate, *measured]


def _fit_baseline(known: Sequence[Sample]) -> Model:
    """Fit trees on `known` alone, because the shipped ones have seen the families that are left out."""
    model = choose_model(ANALYTICAL)
    examples = Examples.of(subsampled(known, BASELINE_ROWS_PER_TABLE), model.calibration, compiled=False)
    residual = Trees.fit(examples.columns, examples.residuals, examples.weights, RESIDUAL)
    tier = Tier(below=0.0, above=0.0, residual=residual)  # Its interval is not used.
    return replace(model, tiers=Tiers(compiled=tier, uncompiled=tier))


def _binned_tree_forecasts(known: Sequence[Question], questions: Sequence[Question]) -> Floats:
    """Turn the trees' forecasts into probabilities, with a deviation and failure rates fitted on `known`."""
    failure_rates = {exceeds_limit: _failure_rate(known, exceeds_limit) for exceeds_limit in (False, True)}

    def forecast(question: Question, base: float, slope: float) -> Floats:
        deviation = base + slope * abs(question.log_speed_up)
        return binned(question.log_speed_up, deviation, failure_rates[question.exceeds_limit])

    def total_score(base_and_slope: tuple[float, float]) -> float:
        return sum(log_score(forecast(question, *base_and_slope), question.outcome) for question in known)

    base, slope = max(itertools.product(BASE_DEVIATIONS, DEVIATION_SLOPES), key=total_score)
    return np.array([forecast(question, base, slope) for question in questions])


def _failure_rate(questions: Sequence[Question], exceeds_limit: bool) -> float:
    """Return how often the candidates fail that do, or do not, exceed a limit. It starts from one half."""
    outcomes = [question.outcome for question in questions if question.exceeds_limit == exceeds_limit]
    return (outcomes.count(FAILURE) + 0.5) / (len(outcomes) + 1)
