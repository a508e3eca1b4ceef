"""The host's overhead in each step of an inference engine."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    graphs: bool = True
    launch_us: float = 10.0
    """The time to launch each kernel when CUDA graphs are off."""
    step_us: float = 500.0
    """The engine's own work between two steps, during which the GPU waits."""
