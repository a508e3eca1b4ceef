"""Gets forecasts of speed-ups from a language model, and blends them into those of a search.

The model is asked how a candidate compares with a reference. It answers with an *outcome*: a letter that
stands for failure, or for a bin of speed-up. The probabilities of the letters come from the provider's
log-probabilities where there are any, and otherwise the model is asked to write them as JSON.

The model must earn its trust. Its *weight* is its posterior probability of being the better forecaster, as in
Bayesian model averaging: each measurement moves the log odds by the difference between the log scores of its
forecast and the search's. Its raw probabilities are also recalibrated on the latest measurements.
"""

import math
import re
from collections.abc import Mapping
from concurrent.futures import Future
from functools import cached_property

import numpy as np
import scipy

from surrogate.arrays import Floats
from surrogate.llm.client import Client, Reply, json_in
from surrogate.llm.outcomes import FAILURE, LETTERS, OPEN_BINS, Recalibration, log_score, moments, outcome_of
from surrogate.llm.prompts import FOR_A_LETTER, FOR_PROBABILITIES, SYSTEM

INITIAL_WEIGHT = 0.15
MAX_LOG_ODDS = 4.0
"""The weight's log odds are bounded, so that a model can lose or regain its weight quickly."""
MAX_STEP = 2.0
"""The most that one measurement moves the log odds."""
MAX_DEVIATION = 0.3
"""A forecast with a larger standard deviation, in log time, is ignored."""
MAX_FAILURE_WEIGHT = 0.9
"""The model can never rule out that a candidate works."""
MIN_LETTER_SHARE = 0.05
"""A reply that gives less probability to all the letters together is no forecast."""
MAX_WRITTEN_SHARE = 100
"""A model may write its probabilities as percentages."""
JSON_TOKENS = 200
JSON_TRIAL_TOKENS = 24
MAX_HISTORY = 60
_SCHEMA = {"type": "object", "properties": {letter: {"type": "number"} for letter in LETTERS}}


class Forecaster:
    """A language model as a forecaster, with its earned weight. With `alone`, the weight is always 1."""

    def __init__(self, client: Client, alone: bool = False) -> None:
        self._client = client
        self._alone = alone
        self._log_odds = float(scipy.special.logit(INITIAL_WEIGHT))
        self._recalibration = Recalibration()
        self._history: list[tuple[Floats, int]] = []
        """Each raw forecast so far, with the true outcome."""

    @staticmethod
    def of(client: Client | None) -> "Forecaster | None":
        """Return None if there is no language model, or if the user has it only propose configurations."""
        if not client or client.settings.surrogate == "xgboost":
            return None
        return Forecaster(client, alone=client.settings.surrogate == "llm")

    @property
    def weight(self) -> float:
        return 1.0 if self._alone else float(scipy.special.expit(self._log_odds))

    def ask(self, prompt: str) -> "Future[Reply | None]":
        """Start asking for a forecast in the background. `read` turns the reply into probabilities."""
        if self.writes_probabilities:
            return self._client.ask(f"{SYSTEM} {FOR_PROBABILITIES}", prompt, JSON_TOKENS, _SCHEMA)
        return self._client.ask(f"{SYSTEM} {FOR_A_LETTER}", prompt, max_tokens=1)

    @cached_property
    def writes_probabilities(self) -> bool:
        """Whether to ask for JSON: the provider has no log-probabilities, and the model can write it."""
        if self._client.has_logprobs:
            return False
        system = f"{SYSTEM} {FOR_PROBABILITIES}"
        reply = self._client.ask(system, "They are alike.", JSON_TRIAL_TOKENS, _SCHEMA).result()
        if not reply:  # A failed trial says nothing against the model.
            return True
        return bool(re.search(r'"[A-Z]": ?\d', reply.text))

    def read(self, reply: Reply | None) -> Floats | None:
        """Return the raw probability of each outcome, or None if the reply is missing or unusable."""
        if reply is None:
            return None
        readings: list[Mapping[str, object]] = [reply.first_token, json_in(reply.text)]
        lone_letter = re.fullmatch(r"\W*([A-Z])\W*", reply.text)
        if lone_letter:
            readings.append({lone_letter[1]: 1.0})
        for reading in readings:
            shares = _shares_of_letters(reading)
            if shares.sum() >= MIN_LETTER_SHARE:
                return np.asarray(shares / shares.sum())
        self._client.warn(
            "The language model declined to forecast, or was malformed. Those replies are ignored."
        )
        return None

    def blend(self, raw: Floats, mean: float, deviation: float) -> tuple[float, float, float]:
        """Mix the `raw` probabilities into the search's `mean` and `deviation` of the log speed-up.

        Returns the mixture's mean and deviation, and the chance that the candidate works. Where the two
        forecasts disagree the deviation grows, which sends the candidate to the GPU.
        """
        probabilities = self._recalibration.apply(raw)
        # The uniform share says only that the model may be wrong, so it lowers the weight instead.
        uniform_share = self._recalibration.uniform_share
        llm_mean, llm_deviation = moments(probabilities - uniform_share / len(LETTERS))
        weight = self.weight * (1 - uniform_share)
        if llm_deviation > MAX_DEVIATION or _agrees_on_an_open_bin(probabilities, mean):
            weight = 0.0

        mixed_mean = mean + weight * (llm_mean - mean)
        llm_variance = llm_deviation**2 + (llm_mean - mixed_mean) ** 2
        search_variance = deviation**2 + (mean - mixed_mean) ** 2
        mixed_variance = weight * llm_variance + (1 - weight) * search_variance
        chance_of_failure = min(self.weight, MAX_FAILURE_WEIGHT) * float(probabilities[FAILURE])
        return mixed_mean, math.sqrt(mixed_variance), 1 - chance_of_failure

    def learn(self, raw: Floats, baseline: Floats, outcome: int) -> None:
        """Update the weight and the recalibration with a measured outcome.

        `raw` and `baseline` are the model's and the search's probabilities from before the measurement.
        """
        advantage = log_score(self._recalibration.apply(raw), outcome) - log_score(baseline, outcome)
        step = np.clip(advantage, -MAX_STEP, MAX_STEP)
        self._log_odds = float(np.clip(self._log_odds + step, -MAX_LOG_ODDS, MAX_LOG_ODDS))
        self._history.append((raw, outcome))
        self._recalibration = Recalibration.fit(self._history[-MAX_HISTORY:])


def _agrees_on_an_open_bin(probabilities: Floats, log_speed_up: float) -> bool:
    """Return whether the model's likeliest outcome is an outer bin that holds the search's own forecast.

    "Over twice as fast" is no reason to lower a forecast of five times as fast to the middle of that bin.
    """
    likeliest = int(probabilities.argmax())
    return likeliest in OPEN_BINS and likeliest == outcome_of(math.exp(log_speed_up))


def _shares_of_letters(reading: Mapping[str, object]) -> Floats:
    """Sum the plausible numbers that a reply gives to each outcome's letter, and ignore all else."""
    shares = np.zeros(len(LETTERS))
    for token, share in reading.items():
        letter = token.strip()
        if len(letter) != 1 or letter not in LETTERS:
            continue
        if isinstance(share, int | float) and not isinstance(share, bool) and 0 <= share <= MAX_WRITTEN_SHARE:
            shares[LETTERS.index(letter)] += share
    return shares
