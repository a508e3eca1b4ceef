"""Scores a language model's forecasts beside those of XGBoost, and beside the product's blend of the two."""

from dataclasses import dataclass

import numpy as np

from surrogate.arrays import Floats
from surrogate.llm.evaluation import score_forecasts
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import binned, outcome_of
from tuner.search.llm_guide import BASE_FAILURE_CHANCE

BOOTSTRAP_DRAWS = 2000


@dataclass(frozen=True)
class Answered:
    """A question about one candidate, with both forecasts and the truth."""

    group: str
    """The table or the script. The errors within a group are not independent."""
    llm_probabilities: Floats
    log_speed_up: float
    deviation: float
    """With `log_speed_up`, the product's forecast with no language model."""
    measured_speed_up: float | None
    """None if the candidate failed."""

    @property
    def xgboost_probabilities(self):
        return binned(self.log_speed_up, self.deviation, BASE_FAILURE_CHANCE)

    @property
    def blended_probabilities(self):
        """The blend before any measurement has moved the language model's weight."""
        forecaster = Forecaster(client=None)
        mean, deviation, success_chance = forecaster.blend(
            self.llm_probabilities, self.log_speed_up, self.deviation
        )
        return binned(mean, deviation, 1 - success_chance * (1 - BASE_FAILURE_CHANCE))


def report_forecasts(title, questions):
    """Print each forecaster's scores, and how far its Brier score is from XGBoost's."""
    print(f"{title}: {len(questions)} forecasts")
    print(f"  {'':24}right  within one  calibration error  Brier  less XGBoost's (90% interval)")
    outcomes = np.array([outcome_of(question.measured_speed_up) for question in questions])
    groups = np.array([question.group for question in questions])
    xgboost = np.array([question.xgboost_probabilities for question in questions])
    forecasts = {
        "XGBoost": xgboost,
        "language model": np.array([question.llm_probabilities for question in questions]),
        "both": np.array([question.blended_probabilities for question in questions]),
    }
    for name, probabilities in forecasts.items():
        scores = score_forecasts(probabilities, outcomes)
        gaps = []
        for group in np.unique(groups):
            rows = groups == group
            brier = score_forecasts(probabilities[rows], outcomes[rows]).brier
            gaps.append(brier - score_forecasts(xgboost[rows], outcomes[rows]).brier)
        print(
            f"  {name:24}{scores.accuracy_pct:4.0f}%{scores.within_one_pct:11.0f}%"
            f"{scores.calibration_error_pct:18.0f}%{scores.brier:7.2f}  {mean_with_interval(gaps)}"
        )


def mean_with_interval(values):
    """Format the mean of a value for each group, with a 90% interval from resampling the groups."""
    draws = np.random.default_rng(0).choice(values, (BOOTSTRAP_DRAWS, len(values)))
    low, high = np.percentile(draws.mean(axis=1), [5, 95])
    return f"{np.mean(values):+.2f} ({low:+.2f} to {high:+.2f})"
