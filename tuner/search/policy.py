"""Judges each candidate by its chance of beating the best so far, and by what finding out would cost."""

import math
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from collectors.launch import Config, Status
from surrogate.online import Belief, Points, Prior
from tuner.results import Trial
from tuner.search.advisor import Advisor
from tuner.search.memory import Memory
from tuner.search.pool import Candidate, Pool

LEAST_CHANCE = 0.002
LEAST_GAIN_PER_S = 3e-4
FORECAST_MISFIT_CHANCE = 0.05
"""That a candidate fits the GPU although its forecast resources do not."""
MISFITS_TO_CONFIRM = 2
SUSPECT_CHANCE = 0.05
"""That one is right although it touches other addresses than the script's own configuration."""
SURVIVAL_PER_FAILURE = 0.25
MOST_JUDGED = 1500
"""The others have the worst forecasts, and are dropped for that alone."""
DEVIATIONS_IN_INTERVAL = 3.29
MOST_DEVIATION = 0.35
"""Wider intervals are so mostly on the slow side. A candidate with no forecast gets this too."""


@dataclass(frozen=True)
class Prospect:
    candidate: Candidate
    chance: float | None
    """Of beating the best so far. None until something has worked."""
    gain: float
    """The expected improvement, in log cost."""
    cost_s: float
    """To compile it, if need be, and to measure it."""
    dropped: str | None = None


class Policy:
    def __init__(self, pool: Pool, memory: Memory, prior: Prior, advisor: Advisor | None = None) -> None:
        self.pool, self.memory, self.prior, self.advisor = pool, memory, prior, advisor
        self._places: dict[Candidate, list[float]] = {}
        self._barred: dict[Candidate, str | None] = {}
        self._rows: dict[tuple[Candidate, bool], list[float]] = {}

    def outlook(self, tried: Mapping[Candidate, Trial], pending: Collection[Candidate] = ()) -> "Outlook":
        """What is `pending` is taken to come out as expected, so that a batch tests no idea twice."""
        pool = self.pool
        new = [each for each in pool.candidates if each not in self._places]
        if new:
            coordinates = np.array([pool.space.coordinates(each.config) for each in new])
            memories = [each.errors(coordinates) for each in self.memory.recollections]
            self._places.update(zip(new, np.column_stack([coordinates, *memories]).tolist(), strict=True))
            self._barred.update((each, self._bar(each)) for each in new)
        verdicts = [trial.status for each, trial in tried.items() if each.forecast_misfit]
        trusted = len(verdicts) >= MISFITS_TO_CONFIRM and not any(status.ran for status in verdicts)
        dropped, hopeful = {}, []
        for each in (each for each in pool.candidates if each not in tried):
            misfit = trusted and each.forecast_misfit and not (each.build and each.build.status == Status.OK)
            if reason := self._barred[each] or (misfit and "it is forecast not to fit the GPU"):
                dropped[each] = reason
            else:
                hopeful.append(each)
        if len(hopeful) > MOST_JUDGED:
            hopeful.sort(key=lambda each: each.cost if each.estimate else 0.0)
            dropped |= dict.fromkeys(hopeful[MOST_JUDGED:], _UNLIKELY)
        return Outlook(self, [*tried, *hopeful[:MOST_JUDGED]], tried, pending, dropped)

    def points(self, candidates: Sequence[Candidate]) -> Points:
        known = sorted((each for each in candidates if each.estimate), key=lambda each: each.cost)
        typical = self._row(known[len(known) // 2]) if known else [0.0, 0.0, 0.0]
        unknown = [typical[0], MOST_DEVIATION, *typical[2:]]
        rows = np.array([self._row(each) if each.estimate else unknown for each in candidates])
        places = np.array([self._places[each] for each in candidates])
        parameters = places.shape[1] - len(self.memory.recollections)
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
                min(math.log(forecast.high_us / forecast.low_us) / DEVIATIONS_IN_INTERVAL, MOST_DEVIATION),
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
        return "it touches other memory than the script's own" if candidate.suspicion else None


_UNLIKELY = "it is unlikely to win"


class Outlook:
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
        self._open = [row for row, each in enumerate(judged) if each not in tried and each not in pending]
        if not judged:
            return
        points, blame = policy.points(judged), _Blame(list(tried.values()))
        costs = {row: trial.cost for row, trial in enumerate(tried.values()) if trial.cost}
        self._belief = Belief(points, costs, policy.prior)
        if pending and costs:
            costs |= {row: math.exp(self._belief.mean[row]) for row in map(judged.index, pending)}
            self._belief = Belief(points, costs, policy.prior)
        self._informed = bool(costs)
        self._workable = np.array([_chance_of_running(each) * blame.survival(each.config) for each in judged])
        if policy.advisor and costs:
            self._heed(policy.advisor)

    def _heed(self, advisor: Advisor) -> None:
        means, deviations = self._belief.mean, self._belief.deviation
        for row in self._open:
            means[row], deviations[row], works = advisor.revised(
                self._judged[row], means[row], deviations[row]
            )
            self._workable[row] *= works

    @cached_property
    def prospects(self) -> list[Prospect]:
        """Of the candidates that are worth a look."""
        return [each for each in self._verdicts.values() if not each.dropped]

    @property
    def dropped(self) -> list[Prospect]:
        barred = (Prospect(each, None, 0.0, 0.0, reason) for each, reason in self._dropped.items())
        return [*(each for each in self._verdicts.values() if each.dropped), *barred]

    @cached_property
    def gain_left(self) -> float:
        """What measuring every other candidate is expected to gain, in log cost."""
        return self._belief.gain_left(self._open, self._workable) if self._open else 0.0

    def chance_within(self, loss: float) -> dict[Candidate, float]:
        """That each untried candidate's log cost is at most `loss` above the best so far."""
        chances = self._workable * self._belief.chances(loss)
        return {self._judged[row]: float(chances[row]) for row in self._open}

    @cached_property
    def _verdicts(self) -> dict[int, Prospect]:
        if not self._open:
            return {}
        chances, gains = self._belief.chances().tolist(), (self._workable * self._belief.gains).tolist()
        verdicts = {}
        for row in self._open:
            candidate, dropped = self._judged[row], None
            cost_s = measure_s(candidate, self._method) + (0.0 if candidate.build else candidate.compile_s)
            if self._informed and chances[row] < LEAST_CHANCE:
                dropped = _UNLIKELY
            elif self._informed and gains[row] < LEAST_GAIN_PER_S * cost_s:
                dropped = "its likely gain is not worth its seconds"
            chance = round(chances[row] * float(self._workable[row]), 4) if self._informed else None
            verdicts[row] = Prospect(candidate, chance, gains[row], cost_s, dropped)
        return verdicts


def measure_s(candidate: Candidate, method: str) -> float:
    """A forecast: loading and checking, a few launches, and for power a long loop."""
    time_us = candidate.estimate.time_us if candidate.estimate else 100.0
    return 0.03 + 6e-6 * time_us + (method == "power")


def _chance_of_running(candidate: Candidate) -> float:
    """A refusal by the compiler does not count here: trying such a candidate is free, and records it."""
    misfit = candidate.forecast_misfit and not candidate.build
    return (FORECAST_MISFIT_CHANCE if misfit else 1.0) * (SUSPECT_CHANCE if candidate.suspicion else 1.0)


class _Blame:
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
