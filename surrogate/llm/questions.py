"""Questions with known answers, drawn from a dataset as a search would pose them."""

import math
import random
from collections import defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from collectors.errors import InputError
from collectors.launch import Status
from surrogate.arrays import Floats
from surrogate.llm.outcomes import FAILURE, LETTERS, binned, log_score, outcome_of
from surrogate.llm.prompts import ConfigSummary, about_config
from surrogate.model.kernel_model import Model, Tier, Tiers
from surrogate.model.storage import ANALYTICAL, choose_model
from surrogate.model.trees import Trees
from surrogate.training.conformal import RESIDUAL
from surrogate.training.examples import Examples
from surrogate.training.samples import Sample, thinned, timed

LEFT_OUT_EVERY = 4
MIN_ROWS, MEASURED_BEFORE, LEADING_SHARE = 24, 8, 0.3
FAILING_SHARE = 0.15
"""Of the questions on a table that has failures. A sweep skips most, so they would hardly come up."""
BASELINE_ROWS_PER_TABLE, BASELINE_QUESTIONS = 6, 600


@dataclass(frozen=True)
class Question:
    family: str
    prompt: str
    outcome: int
    log_speed_up: float
    """As XGBoost forecasts it."""
    misfit: bool


class QuestionSet:
    """A quarter of the kernel families is kept from everything that is fitted, XGBoost included."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        cold = [sample for sample in samples if sample.swept and sample.row.method == "cold"]
        tables: dict[Hashable, list[Sample]] = defaultdict(list)
        for other in [*timed(cold), *(sample for sample in cold if sample.row.status != Status.OK)]:
            tables[other.table].append(other)
        self._tables = [table for table in tables.values() if len(timed(table)) >= MIN_ROWS]
        families = sorted({table[0].row.family for table in self._tables})
        if len(families) < 2:
            raise InputError(
                f"it needs two families with {MIN_ROWS} timed configurations of a shape. Keep the corpus."
            )
        self.left_out = families[::LEFT_OUT_EVERY]
        self._model = _without(timed(sample for sample in cold if sample.row.family not in self.left_out))

    def questions(self, count: int, left_out: bool, seed: int = 0) -> list[Question]:
        """Every family is asked about equally often."""
        chance, by_family = random.Random(seed), defaultdict(list)
        for table in self._tables:
            if (table[0].row.family in self.left_out) == left_out:
                by_family[table[0].row.family].append(table)
        groups = list(by_family.values())
        return [self._ask(chance.choice(groups[at % len(groups)]), chance) for at in range(count)]

    def baselines(self, questions: Sequence[Question]) -> dict[str, Floats]:
        """The outcomes' frequencies, and XGBoost with its spread and its chances of failure fitted."""
        known = self.questions(BASELINE_QUESTIONS, left_out=False)
        counts = np.bincount([question.outcome for question in known], minlength=len(LETTERS)) + 1.0
        failures = [
            np.mean([0.5, *(question.outcome == FAILURE for question in known if question.misfit == misfit)])
            for misfit in (False, True)
        ]

        def forecast(question: Question, spread: Sequence[float]) -> Floats:
            deviation = spread[0] + spread[1] * abs(question.log_speed_up)
            return binned(question.log_speed_up, deviation, float(failures[question.misfit]))

        spreads = [
            (least, growth) for least in (0.02, 0.04, 0.07, 0.1, 0.15, 0.2) for growth in (0, 0.15, 0.3, 0.5)
        ]
        best = max(
            spreads,
            key=lambda spread: sum(
                log_score(forecast(question, spread), question.outcome) for question in known
            ),
        )
        return {
            "class prior": np.tile(counts / counts.sum(), (len(questions), 1)),
            "XGBoost": np.array([forecast(question, best) for question in questions]),
        }

    def _ask(self, table: Sequence[Sample], chance: random.Random) -> Question:
        working = sorted(
            (sample for sample in table if sample.row.time_us), key=lambda sample: sample.row.time_us or 0
        )
        reference, leader = chance.sample(working[: int(LEADING_SHARE * len(working))], 2)
        others = chance.sample([sample for sample in table if sample is not reference], MEASURED_BEFORE + 1)
        failing = [sample for sample in table if not sample.row.time_us]
        candidate = chance.choice([leader, others.pop()])
        if failing and chance.random() < FAILING_SHARE:
            candidate = chance.choice(failing)
        chosen = [reference, candidate, *others]
        forecasts = self._model.forecast(
            [(sample.plan.workload, sample.plan.options, None) for sample in chosen], reference.gpu
        )
        ours, theirs, *measured = (
            ConfigSummary(sample.row.config, forecast, sample.row.time_us)
            for sample, forecast in zip(chosen, forecasts, strict=True)
        )
        assert ours.time_us
        return Question(
            reference.row.family,
            about_config(reference.gpu.name, ours, theirs, measured),
            outcome_of(theirs.time_us and ours.time_us / theirs.time_us),
            math.log(ours.forecast.time_us / theirs.forecast.time_us),
            bool(theirs.forecast.exceeded),
        )


def _without(known: Sequence[Sample]) -> Model:
    """The shipped trees have seen every family, so others are fitted."""
    model = choose_model(ANALYTICAL)
    examples = Examples.of(thinned(known, BASELINE_ROWS_PER_TABLE), model.calibration, compiled=False)
    tier = Tier(0.0, 0.0, Trees.fit(examples.columns, examples.residuals, examples.weights, RESIDUAL))
    return replace(model, tiers=Tiers(tier, tier))
