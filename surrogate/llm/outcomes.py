"""The classes that a forecaster predicts: failure, and bins of speed-up that are finest near 1x."""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import expit, softmax

from surrogate.arrays import Floats

EDGES = (0.25, 0.5, 0.7, 0.85, 0.94, 0.98, 1.02, 1.06, 1.2, 1.4, 2)
LETTERS = "ABCDEFGHIJKLM"
"""One letter for each outcome: failure, and then the bins from slowest to fastest."""
FAILURE = 0
_LOG_EDGES = np.log([EDGES[0] / 4, *EDGES, 2 * EDGES[-1]])
_MIDDLES, _WIDTHS = (_LOG_EDGES[1:] + _LOG_EDGES[:-1]) / 2, np.diff(_LOG_EDGES)
_EPSILON = 1e-4


def outcome_of(speed_up: float | None) -> int:
    return FAILURE if speed_up is None else 1 + int(np.searchsorted(EDGES, speed_up, side="right"))


def moments(probabilities: Floats) -> tuple[float, float]:
    """The mean and standard deviation of the log speed-up, given that the candidate does not fail."""
    working = (probabilities[1:] + 1e-12) / (probabilities[1:] + 1e-12).sum()
    mean = float(working @ _MIDDLES)
    return mean, math.sqrt(working @ ((_MIDDLES - mean) ** 2 + _WIDTHS**2 / 12))


def binned(log_speed_up: float, deviation: float, failure: float) -> Floats:
    """Convert a numeric forecast to outcome probabilities, with a logistic distribution for heavy tails."""
    below = expit((_LOG_EDGES[1:-1] - log_speed_up) * math.pi / math.sqrt(3) / deviation)
    return np.array([failure, *((1 - failure) * np.diff([0.0, *below, 1.0]))])


def log_score(probabilities: Floats, outcome: int) -> float:
    return math.log(probabilities[outcome] + _EPSILON)


@dataclass(frozen=True)
class Recalibration:
    """Temperature scaling, then smoothing over neighbouring bins, then mixing with a uniform distribution."""

    temperature: float = 1.0
    blur: float = 0.1
    """The share of each bin's probability that goes to its two neighbours."""
    uniform_share: float = 0.03
    """The share that is spread over all outcomes."""

    def apply(self, probabilities: Floats) -> Floats:
        sharp = softmax(np.log(probabilities + _EPSILON) / self.temperature)
        kernel = (self.blur / 2, 1 - self.blur, self.blur / 2)
        sharp[1:] = np.convolve(np.pad(sharp[1:], 1, "edge"), kernel, "valid")
        return np.asarray((1 - self.uniform_share) * sharp + self.uniform_share / len(LETTERS))

    @staticmethod
    def fit(history: Sequence[tuple[Floats, int]]) -> "Recalibration":
        """Grid search for the best log score, with a log-normal prior around the defaults."""

        def log_posterior(option: Recalibration) -> float:
            pairs = zip(vars(option).values(), vars(Recalibration()).values(), strict=True)
            penalty = sum(math.log(value / default) ** 2 for value, default in pairs) / 2
            return sum(log_score(option.apply(forecast), outcome) for forecast, outcome in history) - penalty

        grid = itertools.product((0.6, 1.0, 1.6, 3.0), (0.02, 0.1, 0.5), (0.01, 0.03, 0.3, 0.9))
        return max(itertools.starmap(Recalibration, grid), key=log_posterior)
