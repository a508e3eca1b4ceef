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
from surrogate.conformal import RESIDUAL
from surrogate.examples import Examples
from surrogate.llm.outcomes import FAILURE, LETTERS, binned, log_score, outcome_of
from surrogate.llm.prompts import Case, about_config
from surrogate.model import Model, Tier, Tiers
from surrogate.samples import Sample, thinned, timed
from surrogate.storage import ANALYTICAL, choose_model
from surrogate.trees import Trees

LEFT_OUT_EVERY = 4
FEWEST_ROWS, MEASURED_BEFORE, LEADING_SHARE = 24, 8, 0.3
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


class Exam:
    """A quarter of the kernel families is kept from everything that is fitted, XGBoost included."""

    def __init__(self, samples: Sequence[Sample]) -> None:
        cold = [each for each in samples if each.swept and each.row.method == "cold"]
        tables: dict[Hashable, list[Sample]] = defaultdict(list)
        for each in [*timed(cold), *(each for each in cold if each.row.status != Status.OK)]:
            tables[each.table].append(each)
        self._tables = [each for each in tables.values() if len(timed(each)) >= FEWEST_ROWS]
        families = sorted({each[0].row.family for each in self._tables})
        if len(families) < 2:
            raise InputError(
                f"it needs two families with {FEWEST_ROWS} timed configurations of a shape. Keep the corpus."
            )
        self.left_out = families[::LEFT_OUT_EVERY]
        self._model = _without(timed(each for each in cold if each.row.family not in self.left_out))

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
        counts = np.bincount([each.outcome for each in known], minlength=len(LETTERS)) + 1.0
        failures = [
            np.mean([0.5, *(each.outcome == FAILURE for each in known if each.misfit == misfit)])
            for misfit in (False, True)
        ]

        def forecast(each: Question, spread: Sequence[float]) -> Floats:
            deviation = spread[0] + spread[1] * abs(each.log_speed_up)
            return binned(each.log_speed_up, deviation, float(failures[each.misfit]))

        spreads = [
            (least, growth) for least in (0.02, 0.04, 0.07, 0.1, 0.15, 0.2) for growth in (0, 0.15, 0.3, 0.5)
        ]
        best = max(
            spreads, key=lambda spread: sum(log_score(forecast(each, spread), each.outcome) for each in known)
        )
        return {
            "class prior": np.tile(counts / counts.sum(), (len(questions), 1)),
            "XGBoost": np.array([forecast(each, best) for each in questions]),
        }

    def _ask(self, table: Sequence[Sample], chance: random.Random) -> Question:
        working = sorted((each for each in table if each.row.time_us), key=lambda each: each.row.time_us or 0)
        reference, leader = chance.sample(working[: int(LEADING_SHARE * len(working))], 2)
        others = chance.sample([each for each in table if each is not reference], MEASURED_BEFORE + 1)
        failing = [each for each in table if not each.row.time_us]
        candidate = chance.choice([leader, others.pop()])
        if failing and chance.random() < FAILING_SHARE:
            candidate = chance.choice(failing)
        chosen = [reference, candidate, *others]
        forecasts = self._model.forecast(
            [(each.plan.workload, each.plan.options, None) for each in chosen], reference.gpu
        )
        ours, theirs, *measured = (
            Case(each.row.config, forecast, each.row.time_us)
            for each, forecast in zip(chosen, forecasts, strict=True)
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
