"""The results of `tuner optimize`, which rewrites a kernel's source. `--json` prints them field by field."""

from dataclasses import dataclass, replace

from surrogate.llm.settings import Spend
from tuner.rewrite.attempt import Attempt, Stage


@dataclass(frozen=True)
class RankedRewrite:
    """A rewrite as the user is shown it."""

    number: int
    """Number 0 is the script's own code with another configuration."""
    plan: str
    """What its author says that it changes."""
    stage: Stage
    """The stage of checking at which it ended."""
    detail: str
    """Why it failed, if it did."""
    shapes_checked: dict[str, int]
    """The number of shapes on which it was checked, under `cpu` and `gpu`."""
    patch: str
    """A diff for the user's file. Empty unless the rewrite is offered."""
    checked: bool = False
    """Whether it passed every check on the GPU. If not, its time is a prediction, with an interval."""
    time_us: float | None = None
    low_us: float | None = None
    high_us: float | None = None
    speedup: float | None = None

    @staticmethod
    def of(attempt: Attempt, original_us: float | None, patch: str = "") -> "RankedRewrite":
        """Describe an attempt. `original_us` is the time that a forecast is compared with."""
        untimed = RankedRewrite(
            number=attempt.number,
            plan=attempt.plan,
            stage=attempt.stage,
            detail=attempt.detail,
            shapes_checked={"cpu": attempt.cpu_cases, "gpu": attempt.gpu_cases},
            patch=patch,
        )
        if attempt.stage == Stage.MEASURED:
            return replace(untimed, checked=True, time_us=attempt.time_us, speedup=attempt.speedup)
        if not (attempt.is_sound and attempt.forecast_us):
            return untimed
        return replace(
            untimed,
            time_us=attempt.forecast_us,
            low_us=attempt.low_us,
            high_us=attempt.high_us,
            speedup=original_us / attempt.forecast_us if original_us else None,
        )


@dataclass(frozen=True)
class Optimized:
    """The outcome of a whole run."""

    gpu: str
    mode: str
    """`measured` if there was a GPU. Otherwise all times are predictions."""
    kernel: str
    original_us: float | None
    speed_of_light_us: float
    """The kernel's time at the GPU's peak rates, with the cost of a launch."""
    reason: str
    """Why there is no `best` and no `shortlist`, if there is neither."""
    best: RankedRewrite | None
    """The fastest rewrite that was measured to be right and to gain."""
    shortlist: tuple[RankedRewrite, ...]
    """With no GPU, the rewrites that are predicted to gain most."""
    rewrites: tuple[RankedRewrite, ...]
    """Every rewrite, in order."""
    funnel: dict[str, int]
    """How many of the language model's rewrites ended at each stage."""
    warnings: tuple[str, ...]
    llm: Spend | None = None
    """What the language model's answers cost."""
