"""Questions with known answers, drawn from a dataset as a search would pose them."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from itertools import product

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
from surrogate.training.samples import Sample, subsampled, timed

LEFT_OUT_EVERY = 4
MIN_ROWS, MEASURED_BEFORE, LEADING_SHARE = 24, 8, 0.3
FAILING_SHARE = 0.15
"""The share of a table's questions that ask about a failing row. Sweeps hold few, so they are oversampled."""
BASELINE_ROWS_PER_TABLE, BASELINE_QUESTIONS = 6, 600


@dataclass(frozen=True)
class Question:
    family: str
    prompt: str
    outcome: int
    log_speed_up: float
    """The log speed-up that XGBoost forecasts."""
    exceeds_limit: bool


class QuestionSet:
    """Draws questions from a dataset. A quarter of the families is held out of every fit, even XGBoost's."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        cold = [sample for sample in samples if sample.swept and sample.row.method == "cold"]
        tables: dict[Hashable, list[Sample]] = defaultdict(list)
        for sample in [*timed(cold), *(sample for sample in cold if sample.row.status != Status.OK)]:
            tables[sample.table].append(sample)
        self._tables = [table for table in tables.values() if len(timed(table)) >= MIN_ROWS]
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
        """Draw questions from the held-out or the training families, with every family equally often."""
        rng, by_family = random.Random(seed), defaultdict(list)
        for table in self._tables:
            if (table[0].row.family in self.left_out) == left_out:
                by_family[table[0].row.family].append(table)
        groups = list(by_family.values())
        return [self._ask(rng.choice(groups[index % len(groups)]), rng) for index in range(count)]

    def baselines(self, questions: Sequence[Question]) -> dict[str, Floats]:
        """Forecasts of two baselines: the class prior, and XGBoost with a fitted spread and failure rate."""
        known = self.questions(BASELINE_QUESTIONS, left_out=False)
        counts = np.bincount([question.outcome for question in known], minlength=len(LETTERS)) + 1.0
        failures = [
            np.mean(
                [
                    0.5,
                    *(
                        question.outcome == FAILURE
                        for question in known
                        if question.exceeds_limit == exceeds_limit
                    ),
                ]
            )
            for exceeds_limit in (False, True)
        ]

        def forecast(question: Question, spread: Sequence[float]) -> Floats:
            deviation = spread[0] + spread[1] * abs(question.log_speed_up)
            return binned(question.log_speed_up, deviation, float(failures[question.exceeds_limit]))

        def total_score(spread: Sequence[float]) -> float:
            return sum(log_score(forecast(question, spread), question.outcome) for question in known)

        best = max(product((0.02, 0.04, 0.07, 0.1, 0.15, 0.2), (0, 0.15, 0.3, 0.5)), key=total_score)
        return {
            "class prior": np.tile(counts / counts.sum(), (len(questions), 1)),
            "XGBoost": np.array([forecast(question, best) for question in questions]),
        }

    def _ask(self, table: Sequence[Sample], rng: random.Random) -> Question:
        working = [sample for sample in table if sample.row.time_us]
        working.sort(key=lambda sample: sample.row.time_us or 0)
        reference, leader = rng.sample(working[: int(LEADING_SHARE * len(working))], 2)
        others = rng.sample([sample for sample in table if sample is not reference], MEASURED_BEFORE + 1)
        failing = [sample for sample in table if not sample.row.time_us]
        candidate = rng.choice([leader, others.pop()])
        if failing and rng.random() < FAILING_SHARE:
            candidate = rng.choice(failing)
        chosen = [reference, candidate, *others]
        cases = [(sample.plan.workload, sample.plan.options, None) for sample in chosen]
        forecasts = self._model.forecast(cases, reference.gpu)
        base, asked, *measured = (
            ConfigSummary(sample.row.config, forecast, sample.row.time_us)
            for sample, forecast in zip(chosen, forecasts, strict=True)
        )
        assert base.time_us
        return Question(
            reference.row.family,
            about_config(reference.gpu.name, base, asked, measured),
            outcome_of(asked.time_us and base.time_us / asked.time_us),
            math.log(base.forecast.time_us / asked.forecast.time_us),
            bool(asked.forecast.exceeded),
        )


def _fit_baseline(known: Sequence[Sample]) -> Model:
    """Fit a model on `known` alone, because the shipped trees have seen the held-out families."""
    model = choose_model(ANALYTICAL)
    examples = Examples.of(subsampled(known, BASELINE_ROWS_PER_TABLE), model.calibration, compiled=False)
    tier = Tier(0.0, 0.0, Trees.fit(examples.columns, examples.residuals, examples.weights, RESIDUAL))
    return replace(model, tiers=Tiers(tier, tier))
