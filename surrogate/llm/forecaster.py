"""Gets forecasts from a language model, and weights them by their accuracy so far."""

import math
import re
from collections.abc import Mapping
from concurrent.futures import Future
from functools import cached_property
from typing import Any

import numpy as np
from scipy.special import expit, logit

from surrogate.arrays import Floats
from surrogate.llm.client import Client, Reply, json_in
from surrogate.llm.outcomes import FAILURE, LETTERS, Recalibration, log_score, moments
from surrogate.llm.prompts import FOR_A_LETTER, FOR_PROBABILITIES, SYSTEM

INITIAL_WEIGHT, MAX_LOG_ODDS, MAX_STEP = 0.15, 4.0, 2.0
"""The weight is kept as log odds, which are bounded so that a model can lose or regain it quickly."""
MAX_DEVIATION = 0.3
"""A forecast with a larger standard deviation, in log time, is ignored."""
MIN_LETTER_SHARE, JSON_TOKENS, MAX_HISTORY = 0.05, 200, 60
_SCHEMA = {"type": "object", "properties": {letter: {"type": "number"} for letter in LETTERS}}


class Forecaster:
    """Blends a language model's forecasts into the search's. With `alone`, its weight is always 1."""

    def __init__(self, client: Client, alone: bool = False) -> None:
        self._client, self._alone = client, alone
        self._log_odds, self._recalibration = float(logit(INITIAL_WEIGHT)), Recalibration()
        self._history: list[tuple[Floats, int]] = []

    @staticmethod
    def of(client: Client | None) -> "Forecaster | None":
        """Return None if there is no language model, or if it only proposes configurations."""
        if not client or client.settings.surrogate == "xgboost":
            return None
        return Forecaster(client, alone=client.settings.surrogate == "llm")

    @property
    def weight(self) -> float:
        return 1.0 if self._alone else float(expit(self._log_odds))

    def ask(self, prompt: str) -> "Future[Reply | None]":
        if self._writes_probabilities:
            return self._client.ask(f"{SYSTEM} {FOR_PROBABILITIES}", prompt, JSON_TOKENS, _SCHEMA)
        return self._client.ask(f"{SYSTEM} {FOR_A_LETTER}", prompt, 1)

    @cached_property
    def _writes_probabilities(self) -> bool:
        """Whether to ask for JSON: the provider has no log-probabilities, and the model can write JSON."""
        if self._client.has_logprobs:
            return False
        reply = self._client.ask(f"{SYSTEM} {FOR_PROBABILITIES}", "They are alike.", 24, _SCHEMA).result()
        return not reply or bool(re.search(r'"[A-Z]": ?\d', reply.text))

    def read(self, reply: Reply | None) -> Floats | None:
        """The uncalibrated probability of each outcome, or None if the reply is missing or unusable."""
        if reply is None:
            return None
        lone = re.fullmatch(r"\W*([A-Z])\W*", reply.text)
        for given in (reply.first_token, json_in(reply.text), {lone[1]: 1.0} if lone else {}):
            if (shares := _by_letter(given)).sum() >= MIN_LETTER_SHARE:
                return np.asarray(shares / shares.sum())
        warning = "The language model declined to forecast, or was malformed. Those replies are ignored."
        self._client.warn(warning)
        return None

    def blend(self, raw: Floats, mean: float, deviation: float) -> tuple[float, float, float]:
        """Mix `raw` into a forecast of the log speed-up. Return the mean, deviation and chance of success.

        Where the two disagree the deviation grows, which sends the candidate to the GPU.
        """
        probabilities = self._recalibration.apply(raw)
        llm_mean, spread = moments(probabilities - self._recalibration.uniform_share / len(LETTERS))
        weight = self.weight * (1 - self._recalibration.uniform_share) * (spread <= MAX_DEVIATION)
        mixed = mean + weight * (llm_mean - mean)
        llm_variance = spread**2 + (llm_mean - mixed) ** 2
        variance = weight * llm_variance + (1 - weight) * (deviation**2 + (mean - mixed) ** 2)
        return mixed, math.sqrt(variance), 1 - min(self.weight, 0.9) * float(probabilities[FAILURE])

    def learn(self, raw: Floats, baseline: Floats, outcome: int) -> None:
        """Update the weight and the recalibration from two forecasts that were made before the outcome."""
        gained = log_score(self._recalibration.apply(raw), outcome) - log_score(baseline, outcome)
        self._log_odds = float(
            np.clip(self._log_odds + np.clip(gained, -MAX_STEP, MAX_STEP), -MAX_LOG_ODDS, MAX_LOG_ODDS)
        )
        self._history.append((raw, outcome))
        self._recalibration = Recalibration.fit(self._history[-MAX_HISTORY:])


def _by_letter(given: Mapping[str, Any]) -> Floats:
    shares = np.zeros(len(LETTERS))
    for name, share in given.items():
        if name.strip() in list(LETTERS) and type(share) in (int, float) and 0 <= share <= 100:
            shares[LETTERS.index(name.strip())] += share
    return shares
