"""Runs a language model's proposals and forecasts for one search, alongside the compiles and timings."""

import math
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import Future, wait
from dataclasses import dataclass

from collectors.records.config import Config
from surrogate.arrays import Floats
from surrogate.llm.client import Client, Reply
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import binned, outcome_of
from surrogate.llm.prompts import ConfigSummary, about_config
from tuner.results import Trial
from tuner.search.llm_proposer import LlmProposer
from tuner.search.pool import Candidate, CandidatePool

ASKED_AHEAD = 8
"""How many of the most promising candidates the language model is asked to forecast."""
DISTRUSTED_WEIGHT = 0.03
"""Below this weight only the next candidate is asked about, so that the weight can still recover."""
STALE_GAIN = 1.05
"""Once the best has improved by this factor, forecasts relative to the old best are requested again."""
BASE_FAILURE_CHANCE = 0.03
"""The probability of failure in the forecast that a language model's is scored against."""


@dataclass
class _LlmForecast:
    reference_cost: float
    reply: "Future[Reply | None] | None"
    probabilities: Floats | None = None
    without_llm: Floats | None = None
    """The search's own probabilities of the same outcomes."""


class LlmGuide:
    def __init__(
        self,
        pool: CandidatePool,
        client: Client,
        forecaster: Forecaster | None,
        rows: Sequence[Config] | None = None,
    ) -> None:
        self._pool, self._forecaster, self._proposer = pool, forecaster, LlmProposer(client, pool, rows)
        self._forecasts: dict[Candidate, _LlmForecast] = {}
        self._proposed: list[Candidate] = []

    def update(self, tried: Mapping[Candidate, Trial], leaders: Sequence[Candidate], block: bool) -> bool:
        """Send the requests that are due and read the replies, waiting if `block`. Return whether any came.

        `leaders` are the most promising candidates, or at the start those that the script lists.
        """
        costs = {candidate: trial.cost for candidate, trial in tried.items() if trial.cost}
        working = sorted(costs, key=costs.__getitem__)
        if not (leader := next(iter([*working, *leaders]), None)):
            return False
        self._proposer.ask(leader, list(tried.values()))
        self._wait(block)
        self._proposed += (proposed := self._proposer.collect(leader))
        if self._forecaster and working:
            count = ASKED_AHEAD if self._forecaster.weight >= DISTRUSTED_WEIGHT else 1
            untried = [candidate for candidate in self._proposed if candidate not in tried]
            fresh = untried[-count:] if count > 1 else []
            for candidate in dict.fromkeys([*leaders[:count], *fresh]):
                self._ask(candidate, leader, tried)
            self._wait(block)
        return self._read() or bool(proposed)

    def blend(self, candidate: Candidate, mean: float, deviation: float) -> tuple[float, float, float]:
        """Mix the model's forecast into a log cost's mean and deviation, and add the chance of success."""
        forecast = self._forecasts.get(candidate)
        if not (self._forecaster and forecast and forecast.probabilities is not None):
            return mean, deviation, 1.0
        reference = math.log(forecast.reference_cost)
        forecast.without_llm = binned(reference - mean, deviation, BASE_FAILURE_CHANCE)
        gain, deviation, success_chance = self._forecaster.blend(
            forecast.probabilities, reference - mean, deviation
        )
        return reference - gain, deviation, success_chance

    def learn(self, candidate: Candidate, trial: Trial) -> None:
        forecast = self._forecasts.pop(candidate, None)
        if not (self._forecaster and forecast):
            return
        if forecast.probabilities is not None and forecast.without_llm is not None:
            outcome = outcome_of(trial.cost and forecast.reference_cost / trial.cost)
            self._forecaster.learn(forecast.probabilities, forecast.without_llm, outcome)

    def _ask(self, candidate: Candidate, best: Candidate, tried: Mapping[Candidate, Trial]) -> None:
        cost, known = tried[best].cost or math.inf, self._forecasts.get(candidate)
        current = known and known.reference_cost < STALE_GAIN * cost
        if self._forecaster and candidate.estimate and best.estimate and not current:
            measured = [
                ConfigSummary(candidate.config, candidate.estimate, trial.cost)
                for candidate, trial in tried.items()
                if candidate.estimate
            ]
            reference = ConfigSummary(best.config, best.estimate, cost)
            subject = ConfigSummary(candidate.config, candidate.estimate)
            reply = self._forecaster.ask(about_config(self._pool.gpu.name, reference, subject, measured))
            self._forecasts[candidate] = _LlmForecast(cost, reply)

    def _wait(self, block: bool) -> None:
        if block:
            replies = [self._proposer.pending, *(forecast.reply for forecast in self._forecasts.values())]
            left_s = max(0.0, self._pool.deadline - time.monotonic())
            wait(list(filter(None, replies)), left_s if left_s < math.inf else None)

    def _read(self) -> bool:
        usable = False
        for forecast in self._forecasts.values():
            if self._forecaster and forecast.reply and forecast.reply.done():
                forecast.probabilities, forecast.reply = self._forecaster.read(forecast.reply.result()), None
                usable |= forecast.probabilities is not None
        return usable
