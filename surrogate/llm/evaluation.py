"""Scores forecasters' probabilities on questions from kernel families that were left out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import compress

import numpy as np

from surrogate.arrays import Floats
from surrogate.llm.outcomes import LETTERS, Recalibration
from surrogate.llm.questions import Question, QuestionSet

COVERAGES_PCT = (20, 40, 60, 80, 100)
CONFIDENCE_BINS = 10


@dataclass(frozen=True)
class ForecasterScores:
    accuracy_pct: float
    within_one_pct: float
    """How often the likeliest outcome is the true bin or a neighbour of it."""
    calibration_error_pct: float
    """The expected calibration error: the mean gap between confidence and accuracy, in confidence bins."""
    brier: float
    risk_pct: Mapping[str, float]
    """The risk-coverage curve: the error rate on the most confident answers, by percentage kept."""


@dataclass(frozen=True)
class ForecasterReport:
    questions: int
    families: tuple[str, ...]
    forecasters: Mapping[str, ForecasterScores]


def score_forecasts(probabilities: Floats, outcomes: Sequence[int]) -> ForecasterScores:
    truth, answers, confidences = np.array(outcomes), probabilities.argmax(1), probabilities.max(1)
    right, bins = answers == truth, np.minimum(confidences * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    near = right | ((np.abs(answers - truth) == 1) & (answers * truth > 0))
    surest = ~right[np.argsort(-confidences, kind="stable")]
    return ForecasterScores(
        accuracy_pct=100 * float(right.mean()),
        within_one_pct=100 * float(near.mean()),
        calibration_error_pct=100 * float(np.abs(np.bincount(bins, confidences - right)).sum()) / len(truth),
        brier=float(((probabilities - np.eye(len(LETTERS))[truth]) ** 2).sum(1).mean()),
        risk_pct={
            str(pct): 100 * float(surest[: max(1, len(truth) * pct // 100)].mean()) for pct in COVERAGES_PCT
        },
    )


def report(
    question_set: QuestionSet, questions: Sequence[Question], answers: Mapping[str, Floats]
) -> ForecasterReport:
    """Score forecasters and baselines. The last forecaster is also recalibrated, in two folds of families."""
    outcomes, (name, raw) = [question.outcome for question in questions], list(answers.items())[-1]
    halves = [question_set.left_out.index(question.family) % 2 for question in questions]
    history = list(zip(raw, outcomes, strict=True))
    fits = [Recalibration.fit(list(compress(history, np.not_equal(halves, half)))) for half in (0, 1)]
    recalibrated = np.array([fits[half].apply(forecast) for half, forecast in zip(halves, raw, strict=True)])
    every = {**answers, f"{name}, recalibrated": recalibrated, **question_set.baselines(questions)}
    scores = {name: score_forecasts(forecasts, outcomes) for name, forecasts in every.items()}
    return ForecasterReport(len(questions), tuple(question_set.left_out), scores)
