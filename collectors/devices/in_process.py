"""Measures configurations on the GPU within the user's running program, at the moment of a kernel's call.

Other GPU devices run the script again in a child process, which is replaced if a configuration faults. That
is not possible when a program tunes a kernel as it runs. Here a fault damages the program's own GPU context,
so it is raised as an error that names the configuration.
"""

from collections.abc import Sequence

import torch

from collectors.backends.backend import LiveCall
from collectors.devices.device import Device
from collectors.errors import RunError, Uncheckable
from collectors.measure.gpu_memory import NO_ROOM
from collectors.measure.guarded_copies import GuardedCopies
from collectors.measure.runner import GpuRunner
from collectors.records.config import Config
from collectors.records.outcomes import Measurement
from perfmodel.equivalence.inputs import Challenge
from perfmodel.workload import Workload

_METHOD = "cold"
"""Each launch is timed alone, after the L2 cache is flushed."""


class InProcessGpu(Device):
    """The GPU as a device for one live call. It works on copies, so the caller's tensors stay intact."""

    def __init__(self, call: LiveCall, workload: Workload | None) -> None:
        """Run the call's own configuration, whose outputs the others must match. Raises Uncheckable.

        `workload` says which tensors the call writes, and how it rounds. Without it, any may be written.
        """
        footprint = workload.footprint if workload else None
        roundings = workload.roundings if workload else ()
        try:
            self._runner = GpuRunner(GuardedCopies(call, footprint, roundings))
            refusal, _ = self._runner.learn_baseline()
        except torch.OutOfMemoryError:
            refusal = NO_ROOM
        if refusal:
            raise Uncheckable(refusal)

    def measure(self, config: Config) -> Measurement:
        [measurement], damaged = self._runner.measure(config, (_METHOD,))
        if damaged:
            raise _damage_error(config, measurement)
        return measurement

    def confirm(self, config: Config, challenge: Challenge | None = None) -> Measurement:
        """Check a configuration many times over. A challenge's inputs could fault, so they are not used."""
        confirmation = self._runner.confirm(config, challenge=None)
        if confirmation.damaged:
            raise _damage_error(config, confirmation.measurement)
        return confirmation.measurement

    def compare(self, configs: Sequence[Config]) -> list[list[Measurement]]:
        return self._runner.compare(configs, _METHOD)


def _damage_error(config: Config, measurement: Measurement) -> RunError:
    return RunError(f"{dict(config)} damaged the GPU's state ({measurement.detail}). Take it off the list.")
