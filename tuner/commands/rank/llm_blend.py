"""A language model's forecasts of whole implementations, mixed into those of `tuner rank a.py b.py`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from collectors.records.outcomes import Status
from hardware_specs.encoding import decode_text
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import LETTERS, binned, outcome_of
from surrogate.llm.prompts import about_scripts
from tuner.commands.rank.results import Implementation
from tuner.search.llm_guide import BASE_FAILURE_CHANCE
from tuner.search.policy import DEVIATIONS_IN_INTERVAL


class LlmBlend:
    """Asks for each implementation's speed-up over the reference, or else over the one forecast fastest."""

    def __init__(
        self,
        forecaster: Forecaster,
        gpu: str,
        candidates: Sequence[Implementation],
        reference: Implementation,
    ) -> None:
        self._forecaster, self._reference = forecaster, reference
        working = [
            candidate
            for candidate in candidates
            if candidate.status == Status.OK and candidate is not reference
        ]
        self._unblended = {candidate.script: candidate for candidate in working}
        replies = {}
        for name, candidate in self._unblended.items():
            sources, times_us = (
                [_source(reference), _source(candidate)],
                [reference.time_us, candidate.time_us],
            )
            replies[name] = forecaster.ask(about_scripts(gpu, sources, times_us))
        answers = {name: forecaster.read(reply.result()) for name, reply in replies.items()}
        self._probabilities = {
            name: probabilities for name, probabilities in answers.items() if probabilities is not None
        }

    def revised(self, candidate: Implementation) -> Implementation:
        if (probabilities := self._probabilities.get(candidate.script)) is None:
            return candidate
        candidate = replace(
            candidate, llm_probabilities=dict(zip(LETTERS, probabilities.round(4).tolist(), strict=True))
        )
        if candidate.measured or not (posterior := self._posterior(candidate.script)):
            return candidate
        assert self._reference.time_us
        gain, deviation, _ = self._forecaster.blend(probabilities, *posterior)
        time_us = self._reference.time_us / math.exp(gain)
        factor = math.exp(deviation * DEVIATIONS_IN_INTERVAL / 2)
        return replace(candidate, time_us=time_us, low_us=time_us / factor, high_us=time_us * factor)

    def learn(self, measured: Implementation) -> None:
        name, reference = measured.script, self._reference
        if name == reference.script and measured.time_us:
            self._reference = measured
        elif reference.measured and reference.time_us and (posterior := self._posterior(name)):
            outcome = outcome_of(measured.time_us and reference.time_us / measured.time_us)
            self._forecaster.learn(
                self._probabilities[name], binned(*posterior, BASE_FAILURE_CHANCE), outcome
            )

    def _posterior(self, name: str) -> tuple[float, float] | None:
        """The log speed-up that the performance model expects, and its deviation."""
        if name not in self._probabilities:
            return None
        candidate, reference_us = self._unblended[name], self._reference.time_us
        if not (reference_us and candidate.time_us and candidate.low_us and candidate.high_us):
            return None
        deviation = math.log(candidate.high_us / candidate.low_us) / DEVIATIONS_IN_INTERVAL
        return math.log(reference_us / candidate.time_us), deviation


def _source(candidate: Implementation) -> str:
    path = Path(candidate.script)
    return decode_text(path.read_bytes()) if path.is_file() else ""
