"""An inference engine's settings, and its host's overhead in each step."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Host:
    graphs: bool = True
    launch_us: float = 10.0
    """The time to launch each kernel when CUDA graphs are off."""
    step_us: float = 500.0
    """The engine's own work between two steps, during which the GPU waits."""


@dataclass(frozen=True)
class Scheduling:
    """An engine's settings, for each data-parallel group."""

    engine: str = "vllm"
    max_step_tokens: int = 8192
    max_requests: int = 1024

    @property
    def mixes(self) -> bool:
        """Whether running requests decode in a step that prefills."""
        return self.engine != "sglang"

    @property
    def pre_empts(self) -> bool:
        """If not, a request is admitted only when its whole output would fit."""
        return self.engine != "trtllm"
