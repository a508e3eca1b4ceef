"""Mixes a language model's forecasts of whole implementations into those of `tuner rank a.py b.py`.

An implementation, or candidate, is a script. The anchor is the script that the others are compared with: the
user's reference, or else the candidate that is forecast to be fastest. The language model reads the anchor's
source and a candidate's, and gives a probability to each outcome: a range of speed-ups, or a failure.

The performance model's forecast is taken as a mean and a deviation of the log speed-up over the anchor.
`Forecaster.blend` mixes the two, with a weight that `Forecaster.learn` adjusts after each measurement.
"""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from collectors.records.outcomes import Status
from hardware_specs.encoding import decode_text
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import LETTERS, binned, outcome_of
from surrogate.llm.prompts import about_scripts
from tuner.commands.rank.results import Implementation
from tuner.search.llm_guide import BASE_FAILURE_CHANCE
from tuner.search.policy import DEVIATIONS_IN_INTERVAL

PROBABILITY_DIGITS = 4


class _LogSpeedUp(NamedTuple):
    """A forecast of the logarithm of the anchor's time over a candidate's."""

    mean: float
    deviation: float


class LlmBlend:
    """A language model's answers about each working candidate, and the means to revise forecasts by them."""

    def __init__(
        self, forecaster: Forecaster, gpu: str, candidates: Sequence[Implementation], anchor: Implementation
    ) -> None:
        """Ask about all candidates at once, and wait for the answers. An unusable answer is dropped."""
        self._forecaster = forecaster
        self._anchor = anchor
        self._unblended = {
            candidate.script: candidate
            for candidate in candidates
            if candidate.status == Status.OK and candidate is not anchor
        }
        """The performance model's own forecasts, by script, so that a blend is never blended again."""
        pending_replies = {}
        for script, candidate in self._unblended.items():
            sources = [_read_source(anchor), _read_source(candidate)]
            times_us = [anchor.time_us, candidate.time_us]
            pending_replies[script] = forecaster.ask(about_scripts(gpu, sources, times_us))
        answers = {script: forecaster.read(reply.result()) for script, reply in pending_replies.items()}
        self._probabilities = {script: answer for script, answer in answers.items() if answer is not None}

    def revised(self, candidate: Implementation) -> Implementation:
        """Attach the language model's answer to a candidate, and unless it is measured, blend its time."""
        probabilities = self._probabilities.get(candidate.script)
        if probabilities is None:
            return candidate
        rounded = probabilities.round(PROBABILITY_DIGITS).tolist()
        candidate = replace(candidate, llm_probabilities=dict(zip(LETTERS, rounded, strict=True)))
        expected = self._expected_speed_up(candidate.script)
        if candidate.measured or not expected:
            return candidate
        assert self._anchor.time_us
        mean, deviation, _ = self._forecaster.blend(probabilities, expected.mean, expected.deviation)
        time_us = self._anchor.time_us / math.exp(mean)
        spread = math.exp(deviation * DEVIATIONS_IN_INTERVAL / 2)
        return replace(candidate, time_us=time_us, low_us=time_us / spread, high_us=time_us * spread)

    def learn(self, measured: Implementation) -> None:
        """Take in a measurement. Once the anchor has one, each candidate's tests both forecasts."""
        if measured.script == self._anchor.script and measured.time_us:
            self._anchor = measured
            return
        expected = self._expected_speed_up(measured.script)
        if not (expected and self._anchor.measured and self._anchor.time_us):
            return
        speed_up = self._anchor.time_us / measured.time_us if measured.time_us else None
        model_probabilities = binned(expected.mean, expected.deviation, BASE_FAILURE_CHANCE)
        llm_probabilities = self._probabilities[measured.script]
        self._forecaster.learn(llm_probabilities, model_probabilities, outcome_of(speed_up))

    def _expected_speed_up(self, script: str) -> _LogSpeedUp | None:
        """Return the performance model's forecast for a script, or None unless both models have one."""
        if script not in self._probabilities:
            return None
        candidate = self._unblended[script]
        anchor_us = self._anchor.time_us
        if not (anchor_us and candidate.time_us and candidate.low_us and candidate.high_us):
            return None
        return _LogSpeedUp(
            mean=math.log(anchor_us / candidate.time_us),
            deviation=math.log(candidate.high_us / candidate.low_us) / DEVIATIONS_IN_INTERVAL,
        )


def _read_source(candidate: Implementation) -> str:
    """Return a script's text, or nothing if it was named as a module and not as a file."""
    path = Path(candidate.script)
    return decode_text(path.read_bytes()) if path.is_file() else ""
