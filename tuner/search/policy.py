"""Applies the `Optimizer` to the candidates of one launch, and weighs their gains against their seconds.

A candidate is a configuration with its forecast, and a trial is the result of measuring one. For each step of
the search loop, the policy does three things:
1. It drops the candidates that may not win, or cannot run.
2. It gives the forecasts of the others to the optimizer, which corrects them by the trials so far.
3. It scores each candidate: its chance of beating the best trial, its expected gain, and the seconds that
   compiling and measuring it would take. The scores of one step are an `Acquisition`.
"""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from collectors.records.outcomes import Status
from surrogate.arrays import Floats
from surrogate.model.gaussian_process import Points, Prior
from tuner.results import Trial
from tuner.search.budget import Budget
from tuner.search.compile_shift import expected_shifts
from tuner.search.failure_model import FailureModel
from tuner.search.llm_guide import LlmGuide
from tuner.search.optimizer import Optimizer, PointForecasts, Posterior
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.warm_start import WarmStart

MIN_CHANCE = 0.002
"""A candidate with less chance than this of beating the best trial is dropped."""
WIN_MARGIN = 0.012
"""The chance that is reported is that of winning by this much, in log cost. Fitted on replayed searches.

Times pile up at the best that a kernel can do, so a narrow win is rarer than a normal distribution says.
"""
MIN_GAIN_PER_S = 3e-4
"""A candidate is dropped if each second spent on it is expected to take less than this off the log cost."""
OVER_LIMITS_FIT_CHANCE = 0.05
"""The probability that a candidate fits the GPU although its forecast resources do not."""
REJECTIONS_TO_CONFIRM = 2
"""After this many forecasts of not fitting the GPU have proved right, and none wrong, they are trusted."""
MISMATCH_CORRECT_CHANCE = 0.05
"""The probability that a candidate is correct although it touches other addresses than the script's."""
MAX_SCORED = 1500
"""Beyond this many candidates, those with the worst forecasts are dropped unscored."""
DEVIATIONS_IN_INTERVAL = 3.29
"""The width of a normal distribution's 90% interval, in standard deviations."""
MAX_DEVIATION = 0.35
"""Caps a log forecast's deviation, since wide intervals lean to the slow side. Also used with no forecast."""

MEASURE_OVERHEAD_S = 0.03
"""The time to load a candidate and to check its outputs."""
MEASURE_S_PER_US = 6e-6
"""A measurement launches the kernel about six times."""
POWER_LOOP_S = 1.0
UNKNOWN_TIME_US = 100.0

_UNLIKELY = "it is unlikely to win"


@dataclass(frozen=True)
class ScoredCandidate:
    """An untried candidate, with what trying it would bring and cost."""

    candidate: Candidate
    chance: float | None = None
    """The probability of beating the best so far. None until a trial has worked."""
    gain: float = 0.0
    """The expected improvement, in log cost."""
    cost_s: float = 0.0
    """The forecast time to compile the candidate, if need be, and to measure it."""
    dropped: str | None = None
    """Why the candidate is not worth trying, if so."""


class _ForecastRow(NamedTuple):
    """A candidate's row of `PointForecasts`."""

    log_cost: float
    deviation: float
    is_uncompiled: bool
    limit_shares: list[float]
    """For each pipeline of the GPU, the time that it would take alone, as a share of the forecast time."""


class Policy:
    """The scorer of one pool's candidates. It owns the optimizer of the pool's search."""

    def __init__(
        self, pool: CandidatePool, warm_start: WarmStart, prior: Prior, llm_guide: LlmGuide | None = None
    ) -> None:
        self._pool = pool
        self._prior = prior
        self._llm_guide = llm_guide
        self.optimizer: Optimizer[Candidate] = Optimizer(prior, Budget(), warm_start.past_searches)
        self.impatience = 1.0
        """Multiplies the gain that a second must bring."""
        self._exclusions: dict[Candidate, str | None] = {}
        self._forecast_rows: dict[tuple[Candidate, bool], _ForecastRow] = {}
        """By the candidate, and whether it was compiled."""

    def acquisition(self, tried: Mapping[Candidate, Trial]) -> "Acquisition":
        """Score the untried candidates. `tried` has the trials whose costs the optimizer was told."""
        self._place_new_candidates()
        eligible, dropped = self._split_untried(tried)
        forecasts = self._forecasts([*tried, *eligible], list(tried.values()))
        second_opinion = self._llm_guide.blend if self._llm_guide else None
        return Acquisition(
            posterior=self.optimizer.posterior(forecasts, second_opinion),
            unscored=dropped,
            method=self._pool.method,
            min_gain_per_s=MIN_GAIN_PER_S * self.impatience,
        )

    def points(self, candidates: Sequence[Candidate]) -> Points:
        """Return the Gaussian process's inputs for some candidates, for fitting its prior."""
        self._place_new_candidates()
        return self.optimizer.process_inputs(self._forecasts(candidates, trials=[]))

    def _place_new_candidates(self) -> None:
        new = [candidate for candidate in self._pool.candidates if not self.optimizer.is_placed(candidate)]
        if not new:
            return
        coordinates = np.array([self._pool.space.coordinates(candidate.config) for candidate in new])
        self.optimizer.place(new, coordinates)
        for candidate in new:
            self._exclusions[candidate] = self._why_excluded(candidate)

    def _why_excluded(self, candidate: Candidate) -> str | None:
        """Return why a candidate is never to be tried, as far as that is known when it joins the pool."""
        space = self._pool.space
        if not self._pool.in_space(candidate):
            return "it is outside the space"
        if candidate.pruned:
            return "the script prunes it"
        if space.overridden & set(space.tiling_values):  # Values that the user chose are always tried.
            return None
        if candidate.analysis.status != Status.OK:
            return "the compiler's front end refuses it"
        if candidate.footprint_mismatch:
            return "it touches other memory than the script's own"
        return None

    def _split_untried(
        self, tried: Mapping[Candidate, Trial]
    ) -> tuple[list[Candidate], dict[Candidate, str]]:
        """Return the untried candidates that are to be scored, and the reason for dropping each other one."""
        trusts_limits = _forecast_limits_are_confirmed(tried)
        timed_binaries = {each.build.digest for each, trial in tried.items() if each.build and trial.cost}
        eligible = []
        dropped = {}
        for candidate in self._pool.candidates:
            if candidate in tried:
                continue
            is_built = candidate.build and candidate.build.status == Status.OK
            if candidate.found_wrong:
                dropped[candidate] = "an earlier run found it wrong"
            elif reason := self._exclusions[candidate] or self._pool.objection(candidate):
                dropped[candidate] = reason
            elif _repeats_a_binary(candidate, timed_binaries):
                dropped[candidate] = "it makes the same launch as a trial"
            elif trusts_limits and candidate.forecast_over_limits and not is_built:
                dropped[candidate] = "it is forecast not to fit the GPU"
            else:
                eligible.append(candidate)
        if len(eligible) > MAX_SCORED:
            # A candidate with no forecast is kept, since nothing speaks against it.
            eligible.sort(key=lambda candidate: candidate.cost if candidate.estimate else 0.0)
            dropped |= dict.fromkeys(eligible[MAX_SCORED:], _UNLIKELY)
        return eligible[:MAX_SCORED], dropped

    def _forecasts(
        self, candidates: Sequence[Candidate], trials: Sequence[Trial]
    ) -> PointForecasts[Candidate]:
        stand_in = self._stand_in_row(candidates)
        rows = [self._forecast_row(candidate) if candidate.estimate else stand_in for candidate in candidates]
        failures = FailureModel(trials, self._pool.space)
        success_chances = [
            _chance_of_running(candidate) * failures.survival(candidate.config) for candidate in candidates
        ]
        log_costs = np.array([row.log_cost for row in rows])
        uncompiled = np.array([row.is_uncompiled for row in rows], dtype=float)
        return PointForecasts(
            points=candidates,
            log_costs=log_costs + uncompiled * self._compile_shifts(candidates),
            deviations=np.array([row.deviation for row in rows]),
            uncompiled=uncompiled,
            features=np.array([row.limit_shares for row in rows]),
            success_chances=np.array(success_chances),
        )

    def _compile_shifts(self, candidates: Sequence[Candidate]) -> Floats:
        """Return what compiling is expected to add to each candidate's log forecast."""
        shifts = {
            candidate: row.log_cost - self._forecast_rows[candidate, False].log_cost
            for (candidate, is_compiled), row in self._forecast_rows.items()
            if is_compiled and (candidate, False) in self._forecast_rows
        }
        if not (shifts and candidates):
            return np.zeros(len(candidates))
        return expected_shifts(
            coordinates=self.optimizer.coordinates_of(candidates),
            compiled_coordinates=self.optimizer.coordinates_of(list(shifts)),
            shifts=np.array(list(shifts.values())),
            prior=self._prior,
        )

    def _stand_in_row(self, candidates: Sequence[Candidate]) -> _ForecastRow:
        """Return the row of a candidate with no forecast: the median candidate's, but far less certain."""
        with_forecast = [candidate for candidate in candidates if candidate.estimate]
        if not with_forecast:
            return _ForecastRow(log_cost=0.0, deviation=MAX_DEVIATION, is_uncompiled=False, limit_shares=[])
        with_forecast.sort(key=lambda candidate: candidate.cost)
        median = with_forecast[len(with_forecast) // 2]
        return self._forecast_row(median)._replace(deviation=MAX_DEVIATION)

    def _forecast_row(self, candidate: Candidate) -> _ForecastRow:
        forecast = candidate.estimate
        assert forecast
        key = (candidate, forecast.compiled)
        if key not in self._forecast_rows:
            deviation = math.log(forecast.high_us / forecast.low_us) / DEVIATIONS_IN_INTERVAL
            self._forecast_rows[key] = _ForecastRow(
                log_cost=math.log(candidate.cost),
                deviation=min(deviation, MAX_DEVIATION),
                is_uncompiled=not forecast.compiled,
                limit_shares=[time_us / forecast.time_us for time_us in forecast.limits_us.values()],
            )
        return self._forecast_rows[key]


class Acquisition:
    """The scores of a pool's untried candidates, at one step of the search."""

    def __init__(
        self,
        posterior: Posterior[Candidate],
        unscored: Mapping[Candidate, str],
        method: str,
        min_gain_per_s: float,
    ) -> None:
        """`unscored` has the candidates that were dropped before scoring, each with the reason."""
        self.posterior = posterior
        self._unscored = unscored
        self._method = method
        self._min_gain_per_s = min_gain_per_s

    @cached_property
    def scored(self) -> list[ScoredCandidate]:
        """The untried candidates that are still worth compiling or measuring."""
        return [score for score in self.all_scores if not score.dropped]

    @property
    def dropped(self) -> list[ScoredCandidate]:
        """The other untried candidates, each with the reason in its `dropped`."""
        for_their_scores = [score for score in self.all_scores if score.dropped]
        unscored = [ScoredCandidate(candidate, dropped=why) for candidate, why in self._unscored.items()]
        return [*for_their_scores, *unscored]

    @property
    def gain_left(self) -> float:
        """The improvement in log cost that measuring every other candidate is expected to bring."""
        return self.posterior.gain_left

    def chance_within(self, loss: float) -> dict[Candidate, float]:
        """Return each untried candidate's probability of a log cost at most `loss` above the best so far."""
        chances = self.posterior.success_chances * self.posterior.chances(loss)
        return dict(zip(self.posterior.untried, chances.tolist(), strict=True))

    @cached_property
    def all_scores(self) -> list[ScoredCandidate]:
        """The score of each of the posterior's untried candidates, in its order, whether dropped or not."""
        posterior = self.posterior
        return list(
            map(
                self._score,
                posterior.untried,
                posterior.gains.tolist(),
                posterior.chances().tolist(),
                (posterior.success_chances * posterior.chances(-WIN_MARGIN)).tolist(),
            )
        )

    def _score(
        self, candidate: Candidate, gain: float, chance_if_it_works: float, win_chance: float
    ) -> ScoredCandidate:
        cost_s = measure_s(candidate, self._method)
        if not candidate.build:
            cost_s += candidate.compile_s
        if not self.posterior.has_result:
            return ScoredCandidate(candidate, gain=gain, cost_s=cost_s)
        dropped = None
        if chance_if_it_works < MIN_CHANCE:
            dropped = _UNLIKELY
        elif gain < self._min_gain_per_s * cost_s:
            dropped = "its likely gain is not worth its seconds"
        chance = round(win_chance, 4)
        return ScoredCandidate(candidate, chance=chance, gain=gain, cost_s=cost_s, dropped=dropped)


def measure_s(candidate: Candidate, method: str) -> float:
    """Forecast the seconds to measure a candidate: loading, checking, a few launches, and any power loop."""
    time_us = candidate.estimate.time_us if candidate.estimate else UNKNOWN_TIME_US
    timing_s = MEASURE_OVERHEAD_S + MEASURE_S_PER_US * time_us
    return timing_s + POWER_LOOP_S if method == "power" else timing_s


def _repeats_a_binary(candidate: Candidate, digests: Collection[str]) -> bool:
    """The script's own configurations keep their scores, which decide whether a winner beats its list."""
    digest = candidate.build.digest if candidate.build else ""
    return bool(digest) and digest in digests and candidate.proposer != "script"


def _forecast_limits_are_confirmed(tried: Mapping[Candidate, Trial]) -> bool:
    """Return whether enough candidates that were forecast not to fit the GPU were tried, and none ran."""
    statuses = [trial.status for candidate, trial in tried.items() if candidate.forecast_over_limits]
    return len(statuses) >= REJECTIONS_TO_CONFIRM and not any(status.ran for status in statuses)


def _chance_of_running(candidate: Candidate) -> float:
    """Return the prior probability of a correct run. A known rejection does not count: trying it is free."""
    chance = 1.0
    if candidate.forecast_over_limits and not candidate.build:
        chance *= OVER_LIMITS_FIT_CHANCE
    if candidate.footprint_mismatch:
        chance *= MISMATCH_CORRECT_CHANCE
    return chance
