"""What the machine that drives the GPUs adds to each step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    graphs: bool = True
    launch_us: float = 10.0
    """Without graphs, for each kernel."""
    step_us: float = 500.0
    """The engine's own work between two steps, during which the GPU waits."""
