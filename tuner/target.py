"""Decides which GPU a run is for, and whether it measures, replays or predicts."""

from contextlib import suppress
from dataclasses import dataclass

from collectors.errors import InputError
from collectors.records.machine import Machine
from hardware_specs import GpuSpec, list_gpus, load_gpu
from tuner.borrowed_spec import spec_of

DEFAULT_GPU = "H100"


@dataclass(frozen=True)
class Target:
    gpu: GpuSpec
    mode: str
    headline: str
    """The first line that the user sees."""


def choose_target(machine: Machine, requested: GpuSpec | None, budget: int, replaying: bool) -> Target:
    local = None if replaying else local_spec(machine, requested)
    gpu = requested or local or load_gpu(DEFAULT_GPU)
    predicting = f"predicting for the {gpu.name}. Nothing is measured or stored."
    if replaying and budget:
        return Target(gpu, "replayed", f"Replaying a recorded table, with forecasts for the {gpu.name}.")
    if local is None and not replaying:
        return Target(gpu, "predicted", f"No GPU found: {predicting}")
    if not budget:
        return Target(gpu, "predicted", f"The budget is 0: {predicting}")
    if local and (gpu.name, gpu.target) != (local.name, local.target):
        return Target(gpu, "predicted", f"This machine's GPU is the {local.name}: {predicting}")
    return Target(gpu, "measured", f"Measuring on the {machine.gpu_name}.")


def local_spec(machine: Machine, requested: GpuSpec | None = None) -> GpuSpec | None:
    """The local GPU's spec, or None with no GPU. A user's file for its target wins over a borrowed spec."""
    if machine.gpu_name is None:
        return None
    if requested and requested.target == machine.target and requested not in list_gpus():
        with suppress(InputError):
            if not (known := spec_of(machine)).based_on:
                return known
        return requested
    return spec_of(machine)
