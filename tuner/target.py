"""Decides which GPU a run is for, and whether it measures, replays or predicts."""

from dataclasses import dataclass, replace

from collectors.errors import InputError
from collectors.launch import Machine
from hardware_specs import GpuSpec, SpecError, list_gpus, load_gpu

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
    predicting = f"predicting for the {gpu.name}. Nothing is measured."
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
    """The local GPU's spec, or None with no GPU. An unknown GPU borrows the closest with its target."""
    if machine.gpu_name is None:
        return None
    try:
        return load_gpu(machine.gpu_name)
    except SpecError:
        if requested and requested.target == machine.target and requested not in list_gpus():
            return requested
    same_target = [gpu for gpu in list_gpus() if gpu.target == machine.target]
    if not same_target:
        raise InputError(
            f"no spec fits the {machine.gpu_name} ({machine.target}). Pass a spec file with --gpu."
        )
    closest = min(same_target, key=lambda gpu: abs(gpu.sm_count - machine.sm_count))
    return replace(
        closest, name=machine.gpu_name, aliases=(), based_on=closest.name, sm_count=machine.sm_count
    )
