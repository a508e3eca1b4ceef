"""What a run found. `to_json` of these records is the output of `--json`."""

from collections.abc import Mapping
from dataclasses import dataclass

from collectors.launch import Config, Setting, Status


@dataclass(frozen=True)
class Trial:
    config: Config
    status: Status
    time_us: float | None = None
    spread_us: float | None = None
    detail: str = ""
    forecast_us: float | None = None
    """The prediction, before this search's measurements corrected it."""
    resumed: bool = False
    """Whether it was measured by an earlier run of the same command."""


@dataclass(frozen=True)
class Choice:
    config: Config
    time_us: float | None
    measured: bool
    low_us: float | None = None
    high_us: float | None = None
    """A prediction's 90% interval."""


@dataclass(frozen=True)
class KernelResult:
    name: str
    signature: str
    calls: int
    space: Mapping[str, tuple[Setting, ...]]
    frozen: Mapping[str, str]
    baseline: Choice | None
    best: Choice | None
    """None if nothing worked."""
    trials: tuple[Trial, ...]
    candidates: int
    """How many configurations were forecast."""
    measurements: int
    """How much of the budget was used."""
    notes: tuple[str, ...]

    @property
    def speedup(self) -> float | None:
        if self.baseline and self.baseline.time_us and self.best and self.best.time_us:
            return self.baseline.time_us / self.best.time_us
        return None


@dataclass(frozen=True)
class RunResult:
    gpu: str
    mode: str
    """measured, replayed or predicted."""
    timing: str
    budget: int
    kernels: tuple[KernelResult, ...]
    warnings: tuple[str, ...]
