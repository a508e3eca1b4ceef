"""Defines the classes in which a language model forecasts a candidate's speed-up over a reference.

An *outcome* is a number from 0 to 12, and the model writes it as a letter. Outcome 0 is that the candidate
fails. The others are bins of speed-up, from slowest to fastest, which are finest near 1x. A forecast is an
array with the probability of each outcome. This module converts between such forecasts and a mean with a
standard deviation, and corrects forecasts that are too confident or too timid.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy

from surrogate.arrays import Floats

EDGES = (0.25, 0.5, 0.7, 0.85, 0.94, 0.98, 1.02, 1.06, 1.2, 1.4, 2)
"""The speed-ups at which one bin ends and the next begins."""
LETTERS = "ABCDEFGHIJKLM"
"""The letter of each outcome."""
FAILURE = 0
OPEN_BINS = (1, len(LETTERS) - 1)
"""The slowest and the fastest outcome, which each have only one edge."""
_LOG_EDGES = np.log([EDGES[0] / 4, *EDGES, 2 * EDGES[-1]])
"""The edges in log speed-up, with ends for the two outer bins, which are really open."""
_BIN_MIDDLES = (_LOG_EDGES[1:] + _LOG_EDGES[:-1]) / 2
_BIN_VARIANCES = np.diff(_LOG_EDGES) ** 2 / 12
"""The variance of a uniform distribution over each bin."""
_MIN_PROBABILITY = 1e-4
"""Added to a probability before its logarithm is taken."""

# The grid that `Recalibration.fit` searches.
_TEMPERATURES = (0.6, 1.0, 1.6, 3.0)
_BLURS = (0.02, 0.1, 0.5)
_UNIFORM_SHARES = (0.01, 0.03, 0.3, 0.9)


def outcome_of(speed_up: float | None) -> int:
    """Return the outcome of a speed-up, where None means that the candidate failed."""
    if speed_up is None:
        return FAILURE
    return 1 + int(np.searchsorted(EDGES, speed_up, side="right"))


def moments(probabilities: Floats) -> tuple[float, float]:
    """Return the mean and standard deviation of the log speed-up, given that the candidate does not fail."""
    bin_weights = probabilities[1:] + 1e-12  # A forecast of certain failure has moments too.
    bin_probabilities = bin_weights / bin_weights.sum()
    mean = float(bin_probabilities @ _BIN_MIDDLES)
    variance = bin_probabilities @ ((_BIN_MIDDLES - mean) ** 2 + _BIN_VARIANCES)
    return mean, math.sqrt(variance)


def binned(log_speed_up: float, deviation: float, failure: float) -> Floats:
    """Convert a mean, a standard deviation and a chance of `failure` to the probability of each outcome.

    The distribution is taken to be logistic, which has heavier tails than a normal one.
    """
    inner_edges = _LOG_EDGES[1:-1]
    edge_log_odds = (inner_edges - log_speed_up) * math.pi / math.sqrt(3) / deviation
    shares_below_edges = scipy.special.expit(edge_log_odds)
    bin_probabilities = (1 - failure) * np.diff([0.0, *shares_below_edges, 1.0])
    return np.array([failure, *bin_probabilities])


def log_score(probabilities: Floats, outcome: int) -> float:
    """Return the logarithm of the probability that a forecast gave to the true outcome. Higher is better."""
    return math.log(probabilities[outcome] + _MIN_PROBABILITY)


@dataclass(frozen=True)
class Recalibration:
    """A correction of forecasts: temperature scaling, smoothing over bins, and a uniform admixture."""

    temperature: float = 1.0
    """Above 1 it flattens a forecast, and below 1 it sharpens it."""
    blur: float = 0.1
    """The share of each bin's probability that goes to its two neighbours."""
    uniform_share: float = 0.03
    """The share that is spread evenly over all outcomes."""

    def apply(self, probabilities: Floats) -> Floats:
        tempered = scipy.special.softmax(np.log(probabilities + _MIN_PROBABILITY) / self.temperature)
        # Failure has no neighbours, and an outer bin keeps the share that would fall off the end.
        padded_bins = np.pad(tempered[1:], 1, mode="edge")
        tempered[1:] = np.convolve(padded_bins, (self.blur / 2, 1 - self.blur, self.blur / 2), mode="valid")
        return np.asarray((1 - self.uniform_share) * tempered + self.uniform_share / len(LETTERS))

    @staticmethod
    def fit(history: Sequence[tuple[Floats, int]]) -> "Recalibration":
        """Search a grid for the best log score on pairs of a forecast and its true outcome.

        Each parameter has a log-normal prior around its default, so a short history changes little.
        """

        def log_posterior(option: Recalibration) -> float:
            log_likelihood = sum(log_score(option.apply(forecast), outcome) for forecast, outcome in history)
            ratios_to_defaults = (
                option.temperature / Recalibration.temperature,
                option.blur / Recalibration.blur,
                option.uniform_share / Recalibration.uniform_share,
            )
            return log_likelihood - sum(math.log(ratio) ** 2 for ratio in ratios_to_defaults) / 2

        options = [
            Recalibration(temperature, blur, uniform_share)
            for temperature, blur, uniform_share in itertools.product(_TEMPERATURES, _BLURS, _UNIFORM_SHARES)
        ]
        return max(options, key=log_posterior)
