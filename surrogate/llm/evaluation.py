"""Scores a language model's forecasts of speed-ups, beside those of two baselines.

A *question* asks how a candidate configuration of a kernel compares with a reference. Its answer is an
*outcome*: failure, or one of a row of bins of speed-up. A forecast gives a probability to each outcome. The
questions come from *families* of kernels that were left out of every fit.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from surrogate.arrays import Floats
from surrogate.llm.outcomes import FAILURE, LETTERS, Recalibration
from surrogate.llm.questions import Question, QuestionSet

COVERAGES_PCT = (20, 40, 60, 80, 100)
CONFIDENCE_BINS = 10


@dataclass(frozen=True)
class ForecasterScores:
    """The scores of one forecaster. Its answer is its likeliest outcome, as confident as it is likely."""

    accuracy_pct: float
    within_one_pct: float
    """How often the answer is the true outcome, or a bin next to the true one."""
    calibration_error_pct: float
    """The expected calibration error: the mean gap between confidence and accuracy, in confidence bins."""
    brier: float
    """The Brier score: the summed squared error of the probabilities. Lower is better."""
    risk_pct: Mapping[str, float]
    """The risk-coverage curve: the error rate on the most confident answers, by percentage kept."""


@dataclass(frozen=True)
class ForecasterReport:
    """The scores of several forecasters on the same questions."""

    questions: int
    families: tuple[str, ...]
    """The families that were left out."""
    forecasters: Mapping[str, ForecasterScores]


def score_forecasts(probabilities: Floats, outcomes: Sequence[int]) -> ForecasterScores:
    """Score a row of probabilities for each question against the true outcomes."""
    truth = np.array(outcomes)
    answers = probabilities.argmax(axis=1)
    confidences = probabilities.max(axis=1)
    is_right = answers == truth
    is_next_bin = (np.abs(answers - truth) == 1) & (answers != FAILURE) & (truth != FAILURE)

    confidence_bins = np.minimum(confidences * CONFIDENCE_BINS, CONFIDENCE_BINS - 1).astype(int)
    overconfidence_by_bin = np.bincount(confidence_bins, weights=confidences - is_right)
    true_probabilities = np.eye(len(LETTERS))[truth]

    is_wrong_surest_first = ~is_right[np.argsort(-confidences, kind="stable")]
    risk_pct = {}
    for coverage_pct in COVERAGES_PCT:
        kept = max(1, len(truth) * coverage_pct // 100)
        risk_pct[str(coverage_pct)] = 100 * float(is_wrong_surest_first[:kept].mean())
    return ForecasterScores(
        accuracy_pct=100 * float(is_right.mean()),
        within_one_pct=100 * float((is_right | is_next_bin).mean()),
        calibration_error_pct=100 * float(np.abs(overconfidence_by_bin).sum()) / len(truth),
        brier=float(((probabilities - true_probabilities) ** 2).sum(axis=1).mean()),
        risk_pct=risk_pct,
    )


def report(
    question_set: QuestionSet, questions: Sequence[Question], answers: Mapping[str, Floats]
) -> ForecasterReport:
    """Score the forecasters in `answers`, the last one again after recalibration, and the baselines."""
    last_name = list(answers)[-1]
    forecasts = {
        **answers,
        f"{last_name}, recalibrated": _recalibrated(answers[last_name], questions, question_set.left_out),
        **question_set.baselines(questions),
    }
    outcomes = [question.outcome for question in questions]
    return ForecasterReport(
        questions=len(questions),
        families=tuple(question_set.left_out),
        forecasters={name: score_forecasts(rows, outcomes) for name, rows in forecasts.items()},
    )


def _recalibrated(probabilities: Floats, questions: Sequence[Question], families: Sequence[str]) -> Floats:
    """Split the families in two, and recalibrate each half's forecasts with a fit on the other half."""
    halves = np.array([families.index(question.family) % 2 for question in questions])
    recalibrated = np.empty(probabilities.shape)
    for half in (0, 1):
        history = [
            (probabilities[row], questions[row].outcome) for row in np.flatnonzero(halves != half).tolist()
        ]
        recalibration = Recalibration.fit(history)
        for row in np.flatnonzero(halves == half):
            recalibrated[row] = recalibration.apply(probabilities[row])
    return recalibrated
