"""A language model's part in the search of one launch. Its calls run beside the compiles and the timings."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass

from collectors.launch import Config
from surrogate.arrays import Floats
from surrogate.llm.client import Client, Reply
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import binned, outcome_of
from surrogate.llm.prompts import ConfigSummary, about_config
from tuner.results import Trial
from tuner.search.llm_proposer import LlmProposer
from tuner.search.pool import Candidate, Pool

ASKED_AHEAD = 8
"""Of the most promising candidates."""
DISTRUSTED_WEIGHT = 0.03
"""Below it, only the next candidate is asked about, so that the model can still win its weight back."""
STALE_GAIN = 1.05
"""Once the best has gained so much, forecasts against the old one are asked for again."""
RIVAL_FAILURE = 0.03


@dataclass
class _LlmForecast:
    reference_cost: float
    reply: "Future[Reply | None] | None"
    raw: Floats | None = None
    rival: Floats | None = None
    """What the search expected without it."""


class LlmGuide:
    def __init__(
        self, pool: Pool, client: Client, forecaster: Forecaster | None, rows: Sequence[Config] | None = None
    ) -> None:
        self._pool, self._forecaster, self._proposer = pool, forecaster, LlmProposer(client, pool, rows)
        self._opinions: dict[Candidate, _LlmForecast] = {}
        self._proposed: list[Candidate] = []

    def consult(self, tried: Mapping[Candidate, Trial], leaders: Sequence[Candidate], patient: bool) -> bool:
        """Ask what is due, and take in what has arrived. Return whether anything has.

        `leaders` are the most promising, or at the start the script's own. If `patient`, it waits.
        """
        working = sorted(
            (candidate for candidate, trial in tried.items() if trial.cost),
            key=lambda candidate: tried[candidate].cost or 0,
        )
        if not (leader := next(iter([*working, *leaders]), None)):
            return False
        self._proposer.ask(leader, list(tried.values()))
        self._wait(patient)
        self._proposed += (proposed := self._proposer.collect(leader))
        if self._forecaster and working:
            count = ASKED_AHEAD if self._forecaster.weight >= DISTRUSTED_WEIGHT else 1
            fresh = [candidate for candidate in self._proposed if candidate not in tried][-count:] * (
                count > 1
            )
            for candidate in dict.fromkeys([*leaders[:count], *fresh]):
                self._ask(candidate, leader, tried)
            self._wait(patient)
        return self._read() or bool(proposed)

    def revised(self, candidate: Candidate, mean: float, deviation: float) -> tuple[float, float, float]:
        """A posterior about a log cost, with the model's forecast mixed in, and the chance that it works."""
        opinion = self._opinions.get(candidate)
        if not (self._forecaster and opinion and opinion.raw is not None):
            return mean, deviation, 1.0
        reference = math.log(opinion.reference_cost)
        opinion.rival = binned(reference - mean, deviation, RIVAL_FAILURE)
        gain, deviation, works = self._forecaster.blend(opinion.raw, reference - mean, deviation)
        return reference - gain, deviation, works

    def learn(self, candidate: Candidate, trial: Trial) -> None:
        opinion = self._opinions.pop(candidate, None)
        if self._forecaster and opinion and opinion.raw is not None and opinion.rival is not None:
            outcome = outcome_of(trial.cost and opinion.reference_cost / trial.cost)
            self._forecaster.learn(opinion.raw, opinion.rival, outcome)

    def _ask(self, candidate: Candidate, best: Candidate, tried: Mapping[Candidate, Trial]) -> None:
        cost, known = tried[best].cost or math.inf, self._opinions.get(candidate)
        current = known and known.reference_cost < STALE_GAIN * cost
        if self._forecaster and candidate.estimate and best.estimate and not current:
            measured = [
                ConfigSummary(candidate.config, candidate.estimate, trial.cost)
                for candidate, trial in tried.items()
                if candidate.estimate
            ]
            cases = (
                ConfigSummary(best.config, best.estimate, cost),
                ConfigSummary(candidate.config, candidate.estimate),
            )
            reply = self._forecaster.ask(about_config(self._pool.gpu.name, *cases, measured))
            self._opinions[candidate] = _LlmForecast(cost, reply)

    def _wait(self, patient: bool) -> None:
        pending = filter(
            None, [self._proposer.pending, *(forecast.reply for forecast in self._opinions.values())]
        )
        left_s = self._pool.deadline - time.monotonic()
        wait(list(pending), 0 if not patient else max(0.0, left_s) if left_s < math.inf else None)

    def _read(self) -> bool:
        arrived = [
            forecast for forecast in self._opinions.values() if forecast.reply and forecast.reply.done()
        ]
        for opinion in arrived:
            assert self._forecaster and opinion.reply
            opinion.raw, opinion.reply = self._forecaster.read(opinion.reply.result()), None
        return any(forecast.raw is not None for forecast in arrived)
