"""Lets a language model guide one search, in the background of its compiles and timings.

The language model has two roles. As a proposer, it suggests configurations, through `LlmProposer`. As a
forecaster, it gives the probabilities that a promising candidate fails, or beats the best trial by various
margins. Those are blended into the search's own expectation, with a weight. After each trial, the weight
moves towards whichever of the two had foreseen the result better.
"""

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
from surrogate.llm.prompts import ConfigSummary, about_config, with_details
from tuner.results import Trial
from tuner.search.llm_proposer import LlmProposer, describe_launch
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
    """The language model's forecast of one candidate, from the request to the reply."""

    reference_cost: float
    """The cost of the best trial when the question was asked. The outcomes are relative to this."""
    pending_reply: "Future[Reply | None] | None"
    """None once the reply has been read."""
    probabilities: Floats | None = None
    """The probability of each outcome. None until a usable reply has been read."""
    without_llm: Floats | None = None
    """The search's own probabilities of the same outcomes."""


class LlmGuide:
    """The conversation with a language model about one pool of candidates."""

    def __init__(
        self,
        pool: CandidatePool,
        client: Client,
        forecaster: Forecaster | None,
        rows: Sequence[Config] | None = None,
    ) -> None:
        """With no `forecaster`, the model only proposes. In a replay, `rows` are all that it may propose."""
        self._pool = pool
        self._forecaster = forecaster
        self._proposer = LlmProposer(client, pool, rows)
        self._forecasts: dict[Candidate, _LlmForecast] = {}
        self._proposed: list[Candidate] = []

    def update(self, tried: Mapping[Candidate, Trial], leaders: Sequence[Candidate], block: bool) -> bool:
        """Send the requests that are due and read the replies, waiting if `block`. Return whether any came.

        `leaders` are the most promising candidates, or at the start those that the script lists.
        """
        costs = {candidate: trial.cost for candidate, trial in tried.items() if trial.cost}
        if costs:
            best = min(costs, key=lambda candidate: costs[candidate])
        elif leaders:
            best = leaders[0]
        else:
            return False
        self._proposer.ask(best, list(tried.values()))
        if block:
            self._wait_for_replies()
        new_proposals = self._proposer.collect(best)
        self._proposed += new_proposals
        if self._forecaster and costs:
            for candidate in self._worth_forecasting(self._forecaster, leaders, tried):
                self._request_forecast(self._forecaster, candidate, best, tried)
            if block:
                self._wait_for_replies()
        has_new_forecasts = self._read_forecasts()
        return has_new_forecasts or bool(new_proposals)

    def blend(self, candidate: Candidate, mean: float, deviation: float) -> tuple[float, float, float]:
        """Mix the model's forecast into a log cost's mean and deviation, and add the chance of success."""
        forecast = self._forecasts.get(candidate)
        if not (self._forecaster and forecast and forecast.probabilities is not None):
            return mean, deviation, 1.0
        log_reference = math.log(forecast.reference_cost)
        expected_gain = log_reference - mean
        forecast.without_llm = binned(expected_gain, deviation, BASE_FAILURE_CHANCE)
        gain, deviation, success_chance = self._forecaster.blend(
            forecast.probabilities, expected_gain, deviation
        )
        return log_reference - gain, deviation, success_chance

    def learn(self, candidate: Candidate, trial: Trial) -> None:
        """Score the model's forecast of a candidate against its trial, which moves the model's weight."""
        forecast = self._forecasts.pop(candidate, None)
        if not (self._forecaster and forecast):
            return
        if forecast.probabilities is not None and forecast.without_llm is not None:
            speedup = forecast.reference_cost / trial.cost if trial.cost else None
            self._forecaster.learn(forecast.probabilities, forecast.without_llm, outcome_of(speedup))

    def _worth_forecasting(
        self, forecaster: Forecaster, leaders: Sequence[Candidate], tried: Mapping[Candidate, Trial]
    ) -> list[Candidate]:
        """Return the leading candidates, and the model's own latest proposals if it is trusted."""
        if forecaster.weight < DISTRUSTED_WEIGHT:
            return list(leaders[:1])
        untried_proposals = [candidate for candidate in self._proposed if candidate not in tried]
        return list(dict.fromkeys([*leaders[:ASKED_AHEAD], *untried_proposals[-ASKED_AHEAD:]]))

    def _request_forecast(
        self, forecaster: Forecaster, candidate: Candidate, best: Candidate, tried: Mapping[Candidate, Trial]
    ) -> None:
        """Ask how a candidate compares with the best trial, unless that was asked against a like best."""
        best_cost = tried[best].cost or math.inf
        previous = self._forecasts.get(candidate)
        is_up_to_date = previous and previous.reference_cost < STALE_GAIN * best_cost
        if is_up_to_date or not (candidate.estimate and best.estimate):
            return
        measured = [
            ConfigSummary(other.config, other.estimate, trial.cost)
            for other, trial in tried.items()
            if other.estimate
        ]
        reference = ConfigSummary(best.config, best.estimate, best_cost)
        subject = ConfigSummary(candidate.config, candidate.estimate)
        prompt = about_config(self._pool.gpu.name, reference, subject, measured)
        if forecaster.writes_probabilities:  # One that gives a letter may be fine-tuned on the terse prompt.
            prompt = with_details(prompt, describe_launch(self._pool), reference, subject)
        reply = forecaster.ask(prompt)
        self._forecasts[candidate] = _LlmForecast(reference_cost=best_cost, pending_reply=reply)

    def _wait_for_replies(self) -> None:
        """Wait until all requests are answered, or until the pool's deadline."""
        replies = [self._proposer.pending, *(forecast.pending_reply for forecast in self._forecasts.values())]
        time_left_s = max(0.0, self._pool.deadline - time.monotonic())
        wait([reply for reply in replies if reply], timeout=time_left_s if time_left_s < math.inf else None)

    def _read_forecasts(self) -> bool:
        """Read the forecasts that have arrived. Return whether any of those was usable."""
        any_usable = False
        for forecast in self._forecasts.values():
            if self._forecaster and forecast.pending_reply and forecast.pending_reply.done():
                forecast.probabilities = self._forecaster.read(forecast.pending_reply.result())
                forecast.pending_reply = None
                if forecast.probabilities is not None:
                    any_usable = True
        return any_usable
