"""Judges each candidate by its chance of beating the best so far, and by what finding out would cost."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collectors.launch import Config, Status
from surrogate.model.gaussian_process import GaussianProcess, Points, Prior
from tuner.results import Trial
from tuner.search.llm_guide import LlmGuide
from tuner.search.pool import Candidate, Pool
from tuner.search.warm_start import WarmStart

MIN_CHANCE = 0.002
MIN_GAIN_PER_S = 3e-4
FORECAST_MISFIT_CHANCE = 0.05
"""That a candidate fits the GPU although its forecast resources do not."""
MISFITS_TO_CONFIRM = 2
SUSPECT_CHANCE = 0.05
"""That one is right although it touches other addresses than the script's own configuration."""
SURVIVAL_PER_FAILURE = 0.25
MAX_SCORED = 1500
"""The others have the worst forecasts, and are dropped for that alone."""
DEVIATIONS_IN_INTERVAL = 3.29
MAX_DEVIATION = 0.35
"""Wider intervals are so mostly on the slow side. A candidate with no forecast gets this too."""


@dataclass(frozen=True)
class ScoredCandidate:
    candidate: Candidate
    chance: float | None
    """Of beating the best so far. None until something has worked."""
    gain: float
    """The expected improvement, in log cost."""
    cost_s: float
    """To compile it, if need be, and to measure it."""
    dropped: str | None = None


class Policy:
    def __init__(
        self, pool: Pool, memory: WarmStart, prior: Prior, llm_guide: LlmGuide | None = None
    ) -> None:
        self.pool, self.memory, self.prior, self.llm_guide = pool, memory, prior, llm_guide
        self._places: dict[Candidate, list[float]] = {}
        self._barred: dict[Candidate, str | None] = {}
        self._rows: dict[tuple[Candidate, bool], list[float]] = {}

    def acquisition(
        self, tried: Mapping[Candidate, Trial], pending: Collection[Candidate] = ()
    ) -> "Acquisition":
        """What is `pending` is taken to come out as expected, so that a batch tests no idea twice."""
        pool = self.pool
        new = [candidate for candidate in pool.candidates if candidate not in self._places]
        if new:
            coordinates = np.array([pool.space.coordinates(candidate.config) for candidate in new])
            memories = [past.errors(coordinates) for past in self.memory.past_searches]
            self._places.update(zip(new, np.column_stack([coordinates, *memories]).tolist(), strict=True))
            self._barred.update((candidate, self._bar(candidate)) for candidate in new)
        verdicts = [trial.status for candidate, trial in tried.items() if candidate.forecast_misfit]
        trusted = len(verdicts) >= MISFITS_TO_CONFIRM and not any(status.ran for status in verdicts)
        dropped, hopeful = {}, []
        for other in (candidate for candidate in pool.candidates if candidate not in tried):
            misfit = (
                trusted and other.forecast_misfit and not (other.build and other.build.status == Status.OK)
            )
            if reason := self._barred[other] or (misfit and "it is forecast not to fit the GPU"):
                dropped[other] = reason
            else:
                hopeful.append(other)
        if len(hopeful) > MAX_SCORED:
            hopeful.sort(key=lambda candidate: candidate.cost if candidate.estimate else 0.0)
            dropped |= dict.fromkeys(hopeful[MAX_SCORED:], _UNLIKELY)
        return Acquisition(self, [*tried, *hopeful[:MAX_SCORED]], tried, pending, dropped)

    def points(self, candidates: Sequence[Candidate]) -> Points:
        known = sorted(
            (candidate for candidate in candidates if candidate.estimate),
            key=lambda candidate: candidate.cost,
        )
        typical = self._row(known[len(known) // 2]) if known else [0.0, 0.0, 0.0]
        unknown = [typical[0], MAX_DEVIATION, *typical[2:]]
        rows = np.array([self._row(candidate) if candidate.estimate else unknown for candidate in candidates])
        places = np.array([self._places[candidate] for candidate in candidates])
        parameters = places.shape[1] - len(self.memory.past_searches)
        log_forecasts, deviations, uncompiled = rows[:, :3].T
        return Points(
            places[:, :parameters], log_forecasts, deviations, uncompiled, rows[:, 3:], places[:, parameters:]
        )

    def _row(self, candidate: Candidate) -> list[float]:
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

    def _bar(self, candidate: Candidate) -> str | None:
        space = self.pool.space
        if not self.pool.in_space(candidate):
            return "it is outside the space"
        if candidate.pruned:
            return "the script prunes it"
        if space.overridden & set(space.tiling_values):  # The user chose these values, and learns their fate.
            return None
        if candidate.analysis.status != Status.OK:
            return "the compiler's front end refuses it"
        return "it touches other memory than the script's own" if candidate.footprint_mismatch else None


_UNLIKELY = "it is unlikely to win"


class Acquisition:
    """The state of a search at one moment."""

    def __init__(
        self,
        policy: Policy,
        judged: Sequence[Candidate],
        tried: Mapping[Candidate, Trial],
        pending: Collection[Candidate],
        dropped: Mapping[Candidate, str],
    ) -> None:
        self._judged, self._dropped, self._method = judged, dropped, policy.pool.method
        self._open = [
            row for row, candidate in enumerate(judged) if candidate not in tried and candidate not in pending
        ]
        if not judged:
            return
        points, blame = policy.points(judged), _FailureModel(list(tried.values()))
        costs = {row: trial.cost for row, trial in enumerate(tried.values()) if trial.cost}
        self._posterior = GaussianProcess(points, costs, policy.prior)
        if pending and costs:
            costs |= {row: math.exp(self._posterior.mean[row]) for row in map(judged.index, pending)}
            self._posterior = GaussianProcess(points, costs, policy.prior)
        self._informed = bool(costs)
        self._workable = np.array(
            [_chance_of_running(candidate) * blame.survival(candidate.config) for candidate in judged]
        )
        if policy.llm_guide and costs:
            self._heed(policy.llm_guide)

    def _heed(self, llm_guide: LlmGuide) -> None:
        means, deviations = self._posterior.mean, self._posterior.deviation
        for row in self._open:
            means[row], deviations[row], works = llm_guide.revised(
                self._judged[row], means[row], deviations[row]
            )
            self._workable[row] *= works

    @cached_property
    def scored(self) -> list[ScoredCandidate]:
        """Of the candidates that are worth a look."""
        return [entry for entry in self._verdicts.values() if not entry.dropped]

    @property
    def dropped(self) -> list[ScoredCandidate]:
        barred = (
            ScoredCandidate(candidate, None, 0.0, 0.0, reason) for candidate, reason in self._dropped.items()
        )
        return [*(entry for entry in self._verdicts.values() if entry.dropped), *barred]

    @cached_property
    def gain_left(self) -> float:
        """What measuring every other candidate is expected to gain, in log cost."""
        return self._posterior.gain_left(self._open, self._workable) if self._open else 0.0

    def chance_within(self, loss: float) -> dict[Candidate, float]:
        """That each untried candidate's log cost is at most `loss` above the best so far."""
        chances = self._workable * self._posterior.chances(loss)
        return {self._judged[row]: float(chances[row]) for row in self._open}

    @cached_property
    def _verdicts(self) -> dict[int, ScoredCandidate]:
        if not self._open:
            return {}
        chances, gains = self._posterior.chances().tolist(), (self._workable * self._posterior.gains).tolist()
        verdicts = {}
        for row in self._open:
            candidate, dropped = self._judged[row], None
            cost_s = measure_s(candidate, self._method) + (0.0 if candidate.build else candidate.compile_s)
            if self._informed and chances[row] < MIN_CHANCE:
                dropped = _UNLIKELY
            elif self._informed and gains[row] < MIN_GAIN_PER_S * cost_s:
                dropped = "its likely gain is not worth its seconds"
            chance = round(chances[row] * float(self._workable[row]), 4) if self._informed else None
            verdicts[row] = ScoredCandidate(candidate, chance, gains[row], cost_s, dropped)
        return verdicts


def measure_s(candidate: Candidate, method: str) -> float:
    """A forecast: loading and checking, a few launches, and for power a long loop."""
    time_us = candidate.estimate.time_us if candidate.estimate else 100.0
    return 0.03 + 6e-6 * time_us + (method == "power")


def _chance_of_running(candidate: Candidate) -> float:
    """A refusal by the compiler does not count here: trying such a candidate is free, and records it."""
    misfit = candidate.forecast_misfit and not candidate.build
    return (FORECAST_MISFIT_CHANCE if misfit else 1.0) * (
        SUSPECT_CHANCE if candidate.footprint_mismatch else 1.0
    )


class _FailureModel:
    """Learns from wrong results, crashes and hangs which values to distrust."""

    def __init__(self, trials: Sequence[Trial]) -> None:
        self._working: dict[str, set[object]] = {}
        for trial in trials:
            for name, value in trial.config.items() if trial.status == Status.OK else ():
                self._working.setdefault(name, set()).add(value)
        self._by_value: Counter[tuple[str, object]] = Counter()
        self._by_name: Counter[str] = Counter()
        for trial in trials:
            if trial.status.ran and trial.status != Status.OK:
                self._by_value.update(self._unproven(trial.config))
                # A parameter that has only ever worked at one value may be part of the answer.
                self._by_name.update(
                    name for name, _ in self._unproven(trial.config) if len(self._working.get(name, ())) == 1
                )

    def _unproven(self, config: Config) -> list[tuple[str, object]]:
        return [(name, value) for name, value in config.items() if value not in self._working.get(name, ())]

    def survival(self, config: Config) -> float:
        if not self._by_value:
            return 1.0
        failures = sum(
            self._by_value[name, value] + self._by_name[name] for name, value in self._unproven(config)
        )
        return SURVIVAL_PER_FAILURE ** min(failures, 20)
