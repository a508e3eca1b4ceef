"""Scores each candidate by its expected improvement on the best so far, and by the seconds it would cost."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from operator import attrgetter

import numpy as np

from collectors.records.outcomes import Status
from surrogate.model.gaussian_process import GaussianProcess, Points, Prior
from tuner.results import Trial
from tuner.search.failure_model import FailureModel
from tuner.search.llm_guide import LlmGuide
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.warm_start import WarmStart

MIN_CHANCE = 0.002
MIN_GAIN_PER_S = 3e-4
OVER_LIMITS_FIT_CHANCE = 0.05
"""The probability that a candidate fits the GPU although its forecast resources do not."""
REJECTIONS_TO_CONFIRM = 2
MISMATCH_CORRECT_CHANCE = 0.05
"""The probability that a candidate is correct although it touches other addresses than the script's."""
MAX_SCORED = 1500
"""Beyond this many candidates, those with the worst forecasts are dropped unscored."""
DEVIATIONS_IN_INTERVAL = 3.29
"""The width of a normal distribution's 90% interval, in standard deviations."""
MAX_DEVIATION = 0.35
"""Caps a log forecast's deviation, since wide intervals lean to the slow side. Also used with no forecast."""
_UNLIKELY = "it is unlikely to win"


@dataclass(frozen=True)
class ScoredCandidate:
    candidate: Candidate
    chance: float | None = None
    """The probability of beating the best so far. None until a trial has worked."""
    gain: float = 0.0
    """The expected improvement, in log cost."""
    cost_s: float = 0.0
    """The forecast time to compile it, if need be, and to measure it."""
    dropped: str | None = None


class Policy:
    def __init__(
        self, pool: CandidatePool, warm_start: WarmStart, prior: Prior, llm_guide: LlmGuide | None = None
    ) -> None:
        self.pool, self.warm_start, self.prior, self.llm_guide = pool, warm_start, prior, llm_guide
        self.impatience = 1.0
        """Multiplies the gain that a second must bring."""
        self._coordinates: dict[Candidate, list[float]] = {}
        self._exclusions: dict[Candidate, str | None] = {}
        self._rows: dict[tuple[Candidate, bool], list[float]] = {}

    def acquisition(
        self, tried: Mapping[Candidate, Trial], pending: Collection[Candidate] = ()
    ) -> "Acquisition":
        """Score the untried candidates. `pending` ones count as measured at their mean, to spread a batch."""
        pool = self.pool
        new = [candidate for candidate in pool.candidates if candidate not in self._coordinates]
        if new:
            coordinates = np.array([pool.space.coordinates(candidate.config) for candidate in new])
            past_errors = [past.errors(coordinates) for past in self.warm_start.past_searches]
            columns = np.column_stack([coordinates, *past_errors])
            self._coordinates.update(zip(new, columns.tolist(), strict=True))
            self._exclusions.update((candidate, self._why_excluded(candidate)) for candidate in new)
        statuses = [trial.status for candidate, trial in tried.items() if candidate.forecast_over_limits]
        trusted = len(statuses) >= REJECTIONS_TO_CONFIRM and not any(status.ran for status in statuses)
        dropped, eligible = {}, []
        for candidate in (candidate for candidate in pool.candidates if candidate not in tried):
            built = candidate.build and candidate.build.status == Status.OK
            if candidate.found_wrong:
                dropped[candidate] = "an earlier run found it wrong"
            elif reason := self._exclusions[candidate] or pool.objection(candidate):
                dropped[candidate] = reason
            elif trusted and candidate.forecast_over_limits and not built:
                dropped[candidate] = "it is forecast not to fit the GPU"
            else:
                eligible.append(candidate)
        if len(eligible) > MAX_SCORED:
            eligible.sort(key=lambda candidate: candidate.cost if candidate.estimate else 0.0)
            dropped |= dict.fromkeys(eligible[MAX_SCORED:], _UNLIKELY)
        return Acquisition(self, [*tried, *eligible[:MAX_SCORED]], tried, pending, dropped)

    def points(self, candidates: Sequence[Candidate]) -> Points:
        known = sorted(filter(attrgetter("estimate"), candidates), key=attrgetter("cost"))
        typical = self._features(known[len(known) // 2]) if known else [0.0, 0.0, 0.0]
        unknown = [typical[0], MAX_DEVIATION, *typical[2:]]
        rows = np.array([self._features(point) if point.estimate else unknown for point in candidates])
        columns = np.array([self._coordinates[candidate] for candidate in candidates])
        coordinates, past_errors = np.hsplit(columns, [columns.shape[1] - len(self.warm_start.past_searches)])
        log_forecasts, deviations, uncompiled = rows[:, :3].T
        return Points(coordinates, log_forecasts, deviations, uncompiled, rows[:, 3:], past_errors)

    def _features(self, candidate: Candidate) -> list[float]:
        forecast = candidate.estimate
        assert forecast
        if (key := (candidate, forecast.compiled)) not in self._rows:
            self._rows[key] = [
                math.log(candidate.cost),
                min(math.log(forecast.high_us / forecast.low_us) / DEVIATIONS_IN_INTERVAL, MAX_DEVIATION),
                not forecast.compiled,
                *(time_us / forecast.time_us for time_us in forecast.limits_us.values()),
            ]
        return self._rows[key]

    def _why_excluded(self, candidate: Candidate) -> str | None:
        space = self.pool.space
        if not self.pool.in_space(candidate):
            return "it is outside the space"
        if candidate.pruned:
            return "the script prunes it"
        if space.overridden & set(space.tiling_values):  # Values that the user chose are always tried.
            return None
        if candidate.analysis.status != Status.OK:
            return "the compiler's front end refuses it"
        return "it touches other memory than the script's own" if candidate.footprint_mismatch else None


class Acquisition:
    """The Gaussian process's posterior after the trials so far. `candidates` starts with the tried ones."""

    def __init__(
        self,
        policy: Policy,
        candidates: Sequence[Candidate],
        tried: Mapping[Candidate, Trial],
        pending: Collection[Candidate],
        dropped: Mapping[Candidate, str],
    ) -> None:
        self._candidates, self._dropped, self._method = candidates, dropped, policy.pool.method
        self._min_gain_per_s = MIN_GAIN_PER_S * policy.impatience
        taken = {*tried, *pending}
        self._untried_rows = [row for row, candidate in enumerate(candidates) if candidate not in taken]
        if not candidates:
            return
        points, failures = policy.points(candidates), FailureModel(list(tried.values()), policy.pool.space)
        costs = {row: trial.cost for row, trial in enumerate(tried.values()) if trial.cost}
        self._posterior = GaussianProcess(points, costs, policy.prior)
        if pending and costs:
            costs |= {row: math.exp(self._posterior.mean[row]) for row in map(candidates.index, pending)}
            self._posterior = GaussianProcess(points, costs, policy.prior)
        self._has_result = bool(costs)
        self._success_chances = np.array(
            [_chance_of_running(candidate) * failures.survival(candidate.config) for candidate in candidates]
        )
        if policy.llm_guide and costs:
            means, deviations = self._posterior.mean, self._posterior.deviation
            for row in self._untried_rows:
                blended = policy.llm_guide.blend(candidates[row], means[row], deviations[row])
                means[row], deviations[row], success_chance = blended
                self._success_chances[row] *= success_chance

    @cached_property
    def scored(self) -> list[ScoredCandidate]:
        """The untried candidates that are still worth compiling or measuring."""
        return [score for score in self._scores.values() if not score.dropped]

    @property
    def dropped(self) -> list[ScoredCandidate]:
        excluded = (ScoredCandidate(candidate, dropped=reason) for candidate, reason in self._dropped.items())
        return [*(score for score in self._scores.values() if score.dropped), *excluded]

    @cached_property
    def gain_left(self) -> float:
        """What measuring every other candidate is expected to gain, in log cost."""
        rows = self._untried_rows
        return self._posterior.gain_left(rows, self._success_chances) if rows else 0.0

    def chance_within(self, loss: float) -> dict[Candidate, float]:
        """The probability that each untried candidate's log cost is at most `loss` above the best so far."""
        chances = self._success_chances * self._posterior.chances(loss)
        return {self._candidates[row]: float(chances[row]) for row in self._untried_rows}

    @cached_property
    def _scores(self) -> dict[int, ScoredCandidate]:
        if not self._untried_rows:
            return {}
        chances = self._posterior.chances().tolist()
        gains = (self._success_chances * self._posterior.gains).tolist()
        scores = {}
        for row in self._untried_rows:
            candidate, dropped = self._candidates[row], None
            cost_s = measure_s(candidate, self._method) + (0.0 if candidate.build else candidate.compile_s)
            if self._has_result and chances[row] < MIN_CHANCE:
                dropped = _UNLIKELY
            elif self._has_result and gains[row] < self._min_gain_per_s * cost_s:
                dropped = "its likely gain is not worth its seconds"
            chance = round(chances[row] * float(self._success_chances[row]), 4) if self._has_result else None
            scores[row] = ScoredCandidate(candidate, chance, gains[row], cost_s, dropped)
        return scores


def measure_s(candidate: Candidate, method: str) -> float:
    """The forecast seconds to measure a candidate: loading, checking, a few launches, and any power loop."""
    time_us = candidate.estimate.time_us if candidate.estimate else 100.0
    return 0.03 + 6e-6 * time_us + (method == "power")


def _chance_of_running(candidate: Candidate) -> float:
    """The prior probability of a correct run. A known rejection is not counted, since trying it is free."""
    fits = OVER_LIMITS_FIT_CHANCE if candidate.forecast_over_limits and not candidate.build else 1.0
    return fits * (MISMATCH_CORRECT_CHANCE if candidate.footprint_mismatch else 1.0)
