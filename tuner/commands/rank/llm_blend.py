"""A language model's forecasts of whole implementations, mixed into those of `tuner rank a.py b.py`."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from collectors.launch import Status
from hardware_specs.encoding import decode_text
from surrogate.llm.forecaster import Forecaster
from surrogate.llm.outcomes import LETTERS, binned, outcome_of
from surrogate.llm.prompts import about_scripts
from tuner.commands.rank.results import Implementation
from tuner.search.llm_guide import RIVAL_FAILURE
from tuner.search.policy import DEVIATIONS_IN_INTERVAL


class LlmBlend:
    """Each candidate is set against the reference, or with none, against the one forecast to be fastest."""

    def __init__(
        self, forecaster: Forecaster, gpu: str, entries: Sequence[Implementation], reference: Implementation
    ) -> None:
        self._forecaster, self._reference = forecaster, reference
        self._own = {
            implementation.script: implementation
            for implementation in entries
            if implementation.status == Status.OK and implementation is not reference
        }
        replies = {
            name: forecaster.ask(
                about_scripts(
                    gpu,
                    [_source(reference), _source(implementation)],
                    [reference.time_us, implementation.time_us],
                )
            )
            for name, implementation in self._own.items()
        }
        answers = {name: forecaster.read(reply.result()) for name, reply in replies.items()}
        self._raw = {name: raw for name, raw in answers.items() if raw is not None}

    def revised(self, entry: Implementation) -> Implementation:
        if (raw := self._raw.get(entry.script)) is None:
            return entry
        entry = replace(entry, llm_probabilities=dict(zip(LETTERS, raw.round(4).tolist(), strict=True)))
        if entry.measured or not (posterior := self._posterior(entry.script)):
            return entry
        assert self._reference.time_us
        gain, deviation, _ = self._forecaster.blend(raw, *posterior)
        time_us, reach = (
            self._reference.time_us / math.exp(gain),
            math.exp(deviation * DEVIATIONS_IN_INTERVAL / 2),
        )
        return replace(entry, time_us=time_us, low_us=time_us / reach, high_us=time_us * reach)

    def learn(self, measured: Implementation) -> None:
        name, reference = measured.script, self._reference
        if name == reference.script and measured.time_us:
            self._reference = measured
        elif (
            reference.measured
            and reference.time_us
            and name in self._raw
            and (posterior := self._posterior(name))
        ):
            outcome = outcome_of(measured.time_us and reference.time_us / measured.time_us)
            self._forecaster.learn(self._raw[name], binned(*posterior, RIVAL_FAILURE), outcome)

    def _posterior(self, name: str) -> tuple[float, float] | None:
        """The log speed-up that the performance model expects, and its deviation."""
        own, reference_us = self._own[name], self._reference.time_us
        if not (reference_us and own.time_us and own.low_us and own.high_us):
            return None
        return math.log(reference_us / own.time_us), math.log(
            own.high_us / own.low_us
        ) / DEVIATIONS_IN_INTERVAL


def _source(entry: Implementation) -> str:
    path = Path(entry.script)
    return decode_text(path.read_bytes()) if path.is_file() else ""
