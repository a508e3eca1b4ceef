"""The GPU as a device for one live call, with no child process. A fault here ends the user's program."""

from collections.abc import Sequence

import torch

from collectors.backends.triton.call import TritonCall
from collectors.devices.device import Device
from collectors.errors import RunError, Uncheckable
from collectors.measure.gpu_memory import NO_ROOM
from collectors.measure.guarded_copies import GuardedCopies
from collectors.measure.runner import GpuRunner
from collectors.records.config import Config
from collectors.records.outcomes import Measurement
from perfmodel.equivalence.inputs import Challenge
from perfmodel.workload import Workload


class InProcessGpu(Device):
    """Candidates run on copies, so the caller's tensors stay as they are."""

    def __init__(self, call: TritonCall, workload: Workload | None) -> None:
        footprint, roundings = (workload.footprint, workload.roundings) if workload else (None, ())
        try:
            self._runner = GpuRunner(GuardedCopies(call, footprint, roundings))
            refusal, _ = self._runner.learn_baseline()
        except torch.OutOfMemoryError:
            refusal = NO_ROOM
        if refusal:
            raise Uncheckable(refusal)

    def measure(self, config: Config) -> Measurement:
        [measurement], damaged = self._runner.measure(config, ("cold",))
        return _unless_damaged(config, measurement, damaged)

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        """No input is made up here, since one on which the kernel faults would end the user's program."""
        confirmation = self._runner.confirm(config, challenge=None)
        return _unless_damaged(config, confirmation.measurement, confirmation.damaged)

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]]:
        return self._runner.compare(configs, "cold")


def _unless_damaged(config: Config, measurement: Measurement, damaged: bool) -> Measurement:
    if damaged:
        raise RunError(
            f"{dict(config)} damaged the GPU's state ({measurement.detail}). Take it off the list."
        )
    return measurement
