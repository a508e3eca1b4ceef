"""What becomes of a configuration at each step: its analysis, its build, and its measurement."""

from dataclasses import dataclass, field
from enum import StrEnum

from collectors.records.config import Config
from perfmodel.equivalence.summation import Summation
from perfmodel.program import CompilerFacts
from perfmodel.workload import Workload

QUIET_SPREAD_US = 1.0
QUIET_SPREAD_SHARE = 0.12
"""Timed launches whose spread is within either of these were not disturbed."""


class Status(StrEnum):
    """Whether a configuration works, and if not, how it fails."""

    OK = "ok"
    COMPILE_ERROR = "compile_error"
    OUT_OF_RESOURCES = "out_of_resources"
    WRONG_RESULT = "wrong_result"
    CRASH = "crash"
    TIMEOUT = "timeout"

    @property
    def ran(self) -> bool:
        """Whether the configuration reached the GPU, and so counts against a budget."""
        return self not in (Status.COMPILE_ERROR, Status.OUT_OF_RESOURCES)


@dataclass(frozen=True)
class CpuVerdict:
    """The outcome of comparing a whole implementation with a reference, with no GPU."""

    status: Status = Status.OK
    checked: bool = False
    """Whether results could be compared."""
    detail: str = ""
    """What is wrong. Or else how it was checked, unless that was in full, or why it was not."""
    flag: str = ""
    """A fault that may not show on a GPU at the real sizes."""


@dataclass(frozen=True)
class HostStep:
    """A launch that a host function makes."""

    workload: Workload
    options: Config
    """The launch's compiler options that the configuration does not set."""


@dataclass(frozen=True)
class Analysis:
    """The findings from the IR of a tiling. A tiling is a configuration without its compiler options."""

    status: Status = Status.OK
    detail: str = ""
    """Why there is no workload."""
    workload: Workload | None = None
    """None if the compiler refused the tiling, or if its IR cannot be followed."""
    options: Config = field(default_factory=dict)
    """The compiler options that heuristics set for this tiling, or that a host function fixes."""
    further: tuple[HostStep, ...] = ()
    """A host function's launches after the first."""
    returned: str = ""
    """The shapes and the numbers in a host function's result."""


@dataclass(frozen=True)
class Build:
    """The outcome of a full compile."""

    status: Status = Status.OK
    detail: str = ""
    facts: CompilerFacts | None = None
    digest: str = ""
    """A digest of the code and the grid. Configurations with the same digest make the same launch."""
    summation: Summation | None = None
    """The order in which the binary adds floats."""


@dataclass(frozen=True)
class Conditions:
    """The state of a GPU. What the library does not report is None or False.

    `throttled` is a power cap, or a thermal or hardware slowdown. Idling is not throttling.
    `shared` means that more than one process has a context on the GPU, and the caller is taken to be one.
    """

    clock_mhz: float | None = None
    memory_clock_mhz: float | None = None
    temperature_c: float | None = None
    throttled: bool = False
    shared: bool = False


@dataclass(frozen=True)
class Measurement:
    """The outcome of checking a configuration on a device, and of timing it."""

    status: Status = Status.OK
    detail: str = ""
    time_us: float | None = None
    """The median of the timed launches."""
    spread_us: float | None = None
    """The interquartile range of the timed launches."""
    method: str = "cold"
    power_w: float | None = None
    conditions: Conditions | None = None
    same_bits: bool = False
    """After a finalist's check: whether its outputs had the baseline's bits on every input."""
    contended: bool = False
    """When finalists are timed again: whether another process was computing on the GPU."""

    @property
    def energy_uj(self) -> float | None:
        if self.time_us and self.power_w:
            return self.time_us * self.power_w
        return None


@dataclass(frozen=True)
class Confirmation:
    """A GPU worker's reply to the check of a finalist."""

    measurement: Measurement
    damaged: bool = False
    """Whether the worker must be replaced."""
    illegal: str | None = None
    """The description of a made-up input on which the baseline faulted, which left the check unfinished."""


def disturbed(time_us: float, spread_us: float) -> bool:
    """Return whether timed launches differed so much that the host must have left the GPU waiting."""
    return spread_us > max(QUIET_SPREAD_US, QUIET_SPREAD_SHARE * time_us)
