"""The GPU as a device for one live call, with no child process. A fault here ends the user's program."""

from collections.abc import Sequence

import torch

from collectors.devices.device import Device
from collectors.errors import RunError, Uncheckable
from collectors.launch import Config, Measurement
from collectors.measure.gpu_memory import NO_ROOM
from collectors.measure.runner import RACE_CHECKS, Runner
from collectors.measure.sandbox import Sandbox
from collectors.runtime.call import Call
from perfmodel.workload import Workload


class InProcessGpu(Device):
    """Candidates run on copies, so the caller's tensors stay as they are."""

    def __init__(self, call: Call, workload: Workload | None) -> None:
        footprint, roundings = (workload.footprint, workload.roundings) if workload else (None, ())
        try:
            self._runner = Runner(Sandbox(call, footprint, roundings))
            refusal, _ = self._runner.learn_baseline()
        except torch.OutOfMemoryError:
            refusal = NO_ROOM
        if refusal:
            raise Uncheckable(refusal)

    def measure(self, config: Config) -> Measurement:
        return self._attempt(config, 1, ("cold",))

    def confirm(self, config: Config) -> Measurement:
        return self._attempt(config, RACE_CHECKS, ())

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]]:
        return self._runner.compare(configs, "cold")

    def _attempt(self, config: Config, checks: int, methods: Sequence[str]) -> Measurement:
        [measurement], damaged = self._runner.attempt(config, checks, methods)
        if damaged:
            raise RunError(
                f"{dict(config)} damaged the GPU's state ({measurement.detail}). Take it off the list."
            )
        return measurement
