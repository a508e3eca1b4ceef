"""Chooses what a settled search spends its spare budget on.

The Gaussian process is sometimes sure too soon, where a plain ranking by forecast would go on and win. So the
search ends with that ranking. A runner-up is an untried candidate that is forecast near the best trial.
"""

from tuner.search.policy import Acquisition, ScoredCandidate
from tuner.search.pool import Candidate

MARGIN = 1.25
"""A runner-up's forecast cost is under this many times the forecast cost of the best trial."""
MIN_SUCCESS_CHANCE = 0.5


def runners_up(acquisition: Acquisition, best: Candidate) -> list[ScoredCandidate]:
    """Return the runners-up, best first. One that is likely to fail is left out."""
    success_chances = acquisition.posterior.success_chances
    close = []
    for score, success_chance in zip(acquisition.all_scores, success_chances, strict=True):
        may_fail = score.candidate.rejection or success_chance < MIN_SUCCESS_CHANCE
        if score.candidate.cost < MARGIN * best.cost and not may_fail:
            close.append(score)
    return sorted(close, key=lambda score: score.candidate.cost)
