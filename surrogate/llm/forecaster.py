"""A language model's forecasts, and how far they have earned trust."""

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

FIRST_WEIGHT, MAX_LEAD, MAX_STEP = 0.15, 4.0, 2.0
"""The lead over the other forecast is in log odds. Its bounds let a model lose, or win back, its weight."""
SURE_DEVIATION = 0.3
"""In log time. A wider forecast leaves the question to the GPU."""
MIN_LETTER_SHARE, JSON_TOKENS, REMEMBERED = 0.05, 200, 60
_SCHEMA = {"type": "object", "properties": {letter: {"type": "number"} for letter in LETTERS}}


class Forecaster:
    """If `alone`, its forecasts replace the others', whatever its score."""

    def __init__(self, client: Client, alone: bool = False) -> None:
        self._client, self._alone = client, alone
        self._lead, self._recalibration = float(logit(FIRST_WEIGHT)), Recalibration()
        self._history: list[tuple[Floats, int]] = []

    @staticmethod
    def of(client: Client | None) -> "Forecaster | None":
        """None if there is no language model, or if it only proposes."""
        if not client or client.settings.surrogate == "xgboost":
            return None
        return Forecaster(client, alone=client.settings.surrogate == "llm")

    @property
    def weight(self) -> float:
        return 1.0 if self._alone else float(expit(self._lead))

    def ask(self, prompt: str) -> "Future[Reply | None]":
        if self._writes_probabilities:
            return self._client.ask(f"{SYSTEM} {FOR_PROBABILITIES}", prompt, JSON_TOKENS, _SCHEMA)
        return self._client.ask(f"{SYSTEM} {FOR_A_LETTER}", prompt, 1)

    @cached_property
    def _writes_probabilities(self) -> bool:
        """Where there are no log-probabilities. A model that is too small for that gives a bare letter."""
        if self._client.has_logprobs:
            return False
        reply = self._client.ask(f"{SYSTEM} {FOR_PROBABILITIES}", "They are alike.", 24, _SCHEMA).result()
        return not reply or bool(re.search(r'"[A-Z]": ?\d', reply.text))

    def read(self, reply: Reply | None) -> Floats | None:
        """The probabilities as the model gave them."""
        if reply is None:
            return None
        lone = re.fullmatch(r"\W*([A-Z])\W*", reply.text)
        for given in (reply.first_token, json_in(reply.text), {lone[1]: 1.0} if lone else {}):
            if (shares := _by_letter(given)).sum() >= MIN_LETTER_SHARE:
                return np.asarray(shares / shares.sum())
        self._client.warn(
            "The language model declined to forecast, or was malformed. Those replies are ignored."
        )
        return None

    def blend(self, raw: Floats, mean: float, deviation: float) -> tuple[float, float, float]:
        """Mix it into another forecast of the log speed-up. Return the mean, deviation and chance of working.

        Where the two disagree the deviation grows, which sends the candidate to the GPU.
        """
        probabilities = self._recalibration.apply(raw)
        ours, spread = moments(probabilities - self._recalibration.ignorance / len(LETTERS))
        weight = self.weight * (1 - self._recalibration.ignorance) * (spread <= SURE_DEVIATION)
        mixed = mean + weight * (ours - mean)
        variance = weight * (spread**2 + (ours - mixed) ** 2) + (1 - weight) * (
            deviation**2 + (mean - mixed) ** 2
        )
        return mixed, math.sqrt(variance), 1 - min(self.weight, 0.9) * float(probabilities[FAILURE])

    def learn(self, raw: Floats, rival: Floats, outcome: int) -> None:
        """Both forecasts were made before the outcome was known."""
        gained = log_score(self._recalibration.apply(raw), outcome) - log_score(rival, outcome)
        self._lead = float(np.clip(self._lead + np.clip(gained, -MAX_STEP, MAX_STEP), -MAX_LEAD, MAX_LEAD))
        self._history.append((raw, outcome))
        self._recalibration = Recalibration.fit(self._history[-REMEMBERED:])


def _by_letter(given: Mapping[str, Any]) -> Floats:
    shares = np.zeros(len(LETTERS))
    for name, share in given.items():
        if name.strip() in list(LETTERS) and type(share) in (int, float) and 0 <= share <= 100:
            shares[LETTERS.index(name.strip())] += share
    return shares
