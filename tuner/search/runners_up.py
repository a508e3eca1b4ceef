"""Chooses what a settled search spends its spare budget on.

The Gaussian process is sometimes sure too soon, where a plain ranking by forecast would go on and win. So the
search ends with that ranking. A runner-up is an untried candidate that is forecast near the best trial.
"""

from collections.abc import Collection

from tuner.search.policy import Acquisition, ScoredCandidate
from tuner.search.pool import Candidate

MARGIN = 1.25
"""A runner-up's forecast cost is under this many times the forecast cost of the best trial."""
MIN_SUCCESS_CHANCE = 0.5


def runners_up(
    acquisition: Acquisition, tried: Collection[Candidate], best: Candidate
) -> list[ScoredCandidate]:
    """Return the runners-up, best first.

    One that is likely to fail, or repeats a tried binary, is left out.
    """
    tried_binaries = {candidate.build.digest for candidate in tried if candidate.build}
    close = []
    for score, success_chance in zip(
        acquisition.all_scores, acquisition.posterior.success_chances, strict=True
    ):
        candidate = score.candidate
        is_repeat = candidate.build and candidate.build.digest and candidate.build.digest in tried_binaries
        may_fail = candidate.rejection or success_chance < MIN_SUCCESS_CHANCE
        if candidate.cost < MARGIN * best.cost and not (is_repeat or may_fail):
            close.append(score)
    return sorted(close, key=lambda score: score.candidate.cost)
