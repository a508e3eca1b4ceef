"""The record of one rewrite in `tuner optimize`, and of how far it came through the checks.

A rewrite is a new version of a module that holds a kernel and the function that launches it. `funnel.py`
takes it through stages that are ever more costly. Attempts are stored in a journal as JSON under these field
names, so a name must not change.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from tuner.formatting import format_time
from tuner.search.policy import DEVIATIONS_IN_INTERVAL

ORIGINAL = 0
"""The number of the attempt that keeps the script's code, and changes only its configuration."""
_DEVIATION_WITHOUT_FORECAST = 1.0


class Stage(StrEnum):
    """The stage at which an attempt failed or now waits, in the funnel's order."""

    PARSE = "parse"
    """The reply held no usable module."""
    COMPILE = "compile"
    DUPLICATE = "duplicate"
    """It compiles to the same binary as an earlier attempt."""
    CPU_CHECK = "cpu_check"
    FORECAST = "forecast"
    """It has passed every check so far, and has not been sent to the GPU."""
    GPU_CHECK = "gpu_check"
    MEASURED = "measured"
    """It was right on the GPU, and was timed there."""


@dataclass(frozen=True)
class Attempt:
    """A rewrite with its outcome so far. The later fields are filled in as it passes stages."""

    number: int
    plan: str
    """What its author says that it changes."""
    source: str
    """The whole module, as it was proposed. Empty if the reply held none."""
    parent: int = ORIGINAL
    """The number of the attempt that it builds on, or repairs."""
    is_repair: bool = False
    stage: Stage = Stage.PARSE
    detail: str = ""
    """Why it failed, if it did."""
    digests: tuple[str, ...] = ()
    """Digests of the binaries that it launches: as it is written, and at its best configuration."""
    same_as: int | None = None
    """For a duplicate, the number of the attempt that it repeats."""
    variants: tuple[str, ...] = ()
    """The module with each configuration worth timing written in. The best, forecast or measured, leads."""
    forecast_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    """With `low_us`, the forecast's interval."""
    bound: str = ""
    """The resource of the GPU that is forecast to limit it."""
    structure: str = ""
    """A summary of the kinds of work that it does. Attempts with the same structure count as alike."""
    findings: tuple[str, ...] = ()
    """The performance model's advice on lines of its source."""
    cpu_cases: int = 0
    gpu_cases: int = 0
    """With `cpu_cases`, the number of shapes on which it was checked."""
    time_us: float | None = None
    """Its measured time."""
    speedup: float | None = None
    """The original's measured time divided by its own."""
    llm_probabilities: Mapping[str, float] | None = None
    """A language model's chance for each range of speed-ups. None until asked, and empty with no answer."""

    @property
    def is_sound(self) -> bool:
        """Whether the attempt has failed no check."""
        return self.stage in (Stage.FORECAST, Stage.MEASURED)

    @property
    def expected_us(self) -> float:
        """The measured time, or else the forecast, or else infinity."""
        return self.time_us or self.forecast_us or math.inf

    @property
    def deviation(self) -> float:
        """The standard deviation of the forecast's logarithm."""
        if not (self.low_us and self.high_us):
            return _DEVIATION_WITHOUT_FORECAST
        return math.log(self.high_us / self.low_us) / DEVIATIONS_IN_INTERVAL

    @property
    def outcome(self) -> str:
        """A phrase on how the attempt fared, for the user and for the language model."""
        if self.stage == Stage.MEASURED:
            return f"measured {format_time(self.time_us)}, {self.speedup:.2f} times the original's speed"
        if self.stage != Stage.FORECAST:
            return f"{self.stage}: {self.detail}"
        prediction = f"predicted {format_time(self.forecast_us)}"
        return f"{prediction}, bound by {self.bound}" if self.bound else prediction
