"""One rewrite, and how far it came."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from tuner.formatting import format_time
from tuner.search.policy import DEVIATIONS_IN_INTERVAL

ORIGINAL = 0
"""The number of the script's own kernel, which competes with other configurations."""


class Stage(StrEnum):
    """Where an attempt fell, in the funnel's order."""

    PARSE = "parse"
    COMPILE = "compile"
    DUPLICATE = "duplicate"
    CPU_CHECK = "cpu_check"
    FORECAST = "forecast"
    """It is sound so far, and has not been sent to the GPU."""
    GPU_CHECK = "gpu_check"
    MEASURED = "measured"


@dataclass(frozen=True)
class Attempt:
    number: int
    plan: str
    source: str
    """A whole module, as it was proposed. Empty if the reply held none."""
    parent: int = ORIGINAL
    is_repair: bool = False
    stage: Stage = Stage.PARSE
    detail: str = ""
    digests: tuple[str, ...] = ()
    """Of what it launches as written, and at its best configuration."""
    same_as: int | None = None
    variants: tuple[str, ...] = ()
    """The module with each configuration worth trying written in. The best forecast, or the winner, leads."""
    forecast_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    bound: str = ""
    structure: str = ""
    """What kinds of work it does. The population holds one attempt of each."""
    findings: tuple[str, ...] = ()
    cpu_cases: int = 0
    gpu_cases: int = 0
    time_us: float | None = None
    speedup: float | None = None
    """Measured, over the original."""
    llm_probabilities: Mapping[str, float] | None = None

    @property
    def is_sound(self) -> bool:
        return self.stage in (Stage.FORECAST, Stage.MEASURED)

    @property
    def expected_us(self) -> float:
        return self.time_us or self.forecast_us or math.inf

    @property
    def deviation(self) -> float:
        """Of the forecast's logarithm."""
        return (
            math.log(self.high_us / self.low_us) / DEVIATIONS_IN_INTERVAL
            if self.low_us and self.high_us
            else 1.0
        )

    @property
    def outcome(self) -> str:
        if self.stage == Stage.MEASURED:
            return f"measured {format_time(self.time_us)}, {self.speedup:.2f} times the original's speed"
        if self.stage == Stage.FORECAST:
            return f"predicted {format_time(self.forecast_us)}" + f", bound by {self.bound}" * bool(
                self.bound
            )
        return f"{self.stage}: {self.detail}"
