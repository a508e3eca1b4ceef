"""What `tuner optimize` and a verdict return."""

from dataclasses import dataclass, replace

from surrogate.llm.settings import Spend
from tuner.rewrite.attempt import Attempt, Stage


@dataclass(frozen=True)
class RankedRewrite:
    number: int
    plan: str
    stage: Stage
    detail: str
    shapes_checked: dict[str, int]
    patch: str
    checked: bool = False
    """Whether it passed every check on the GPU. If not, its time is a prediction, with an interval."""
    time_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    speedup: float | None = None

    @staticmethod
    def of(attempt: Attempt, original_us: float | None, patch: str = "") -> "RankedRewrite":
        shapes = {"cpu": attempt.cpu_cases, "gpu": attempt.gpu_cases}
        own = RankedRewrite(attempt.number, attempt.plan, attempt.stage, attempt.detail, shapes, patch)
        if attempt.stage == Stage.MEASURED:
            return replace(own, checked=True, time_us=attempt.time_us, speedup=attempt.speedup)
        if not (attempt.is_sound and (time_us := attempt.forecast_us)):
            return own
        speedup = original_us / time_us if original_us else None
        return replace(own, time_us=time_us, low_us=attempt.low_us, high_us=attempt.high_us, speedup=speedup)


@dataclass(frozen=True)
class Optimized:
    gpu: str
    mode: str
    kernel: str
    original_us: float | None
    speed_of_light_us: float
    """With the cost of a launch."""
    reason: str
    """Why there is no `best` and no `shortlist`."""
    best: RankedRewrite | None
    shortlist: tuple[RankedRewrite, ...]
    """With no GPU, the rewrites that are predicted to gain most."""
    rewrites: tuple[RankedRewrite, ...]
    funnel: dict[str, int]
    """How many of the model's rewrites ended at each stage."""
    warnings: tuple[str, ...]
    llm: Spend | None = None
