"""A timeline: what the GPU did during one whole run of a script, as a profiler saw it.

The timeline is cut into *spans*. Each span runs from the start of one call of a tunable kernel to the start
of the next, and so holds that call, whatever other kernels follow it, and the GPU's wait for the host. Calls
that an autotuner makes to time its list are in no span.
"""

from dataclasses import dataclass, field


@dataclass(frozen=True)
class Timeline:
    """The spans of one run, in order. Each list has an entry for each span."""

    kernels: list[str] = field(default_factory=list)
    """The name of the tunable kernel whose call begins the span."""
    kernel_us: list[float] = field(default_factory=list)
    """The duration of that call."""
    wall_us: list[float] = field(default_factory=list)
    """The duration of the span."""
    busy_us: dict[str, list[float]] = field(default_factory=dict)
    """The time for which the GPU ran each of `WORK_KINDS`. Where streams overlap, it is counted once."""
    sets_up: list[bool] = field(default_factory=list)
    """Whether the span holds a compile, an autotuner's timings, or a kernel that had never run before."""
    total_busy_us: float = 0.0
    """All the GPU's work, within the spans or not."""
    was_stopped: bool = False
    """Whether the script was still running when its time was up."""
    failure: str = ""
    """Why the script ended with an error, if it did."""
    contended: bool = False
    """Whether another process was using the GPU."""


TUNABLE = "tunable"
VENDOR = "vendor"
TORCH = "torch"
COPIES = "copies"
WORK_KINDS = (TUNABLE, VENDOR, TORCH, COPIES)
"""Kernels that we can tune, those of libraries such as cuBLAS, PyTorch's own, and copies of memory."""
