"""Judges one rewrite of a kernel that someone else has written, such as a coding agent.

The rewrite goes through the same checks as those of `tuner optimize`, and into the same journal.
"""

from dataclasses import dataclass

from tuner.commands.optimize.open_launch import OpenedLaunch
from tuner.commands.optimize.results import RankedRewrite
from tuner.rewrite.attempt import Attempt, Stage
from tuner.rewrite.replies import Unusable, as_module


@dataclass(frozen=True)
class JudgedRewrite:
    """The outcome for one rewrite, beside the times that it is to be compared with."""

    gpu: str
    original_us: float | None
    speed_of_light_us: float
    """The kernel's time at the GPU's peak rates, with the cost of a launch."""
    rewrite: RankedRewrite
    findings: tuple[str, ...]
    """The performance model's advice on lines of the rewrite."""


def verdict(launch: OpenedLaunch, code: str, plan: str = "") -> JudgedRewrite:
    """Check a rewrite, and measure it if there is a GPU. Code that was judged before is not run again."""
    launch.add_original()
    attempt = _earlier_attempt(launch, code) or launch.add(plan, code)
    if launch.target.mode == "measured":
        launch.measure_baseline()
        if attempt.stage == Stage.FORECAST:
            attempt = launch.measure(attempt)
    baseline = launch.funnel.baseline
    patch = launch.patch(attempt) if attempt.is_sound else ""
    return JudgedRewrite(
        gpu=launch.target.gpu.name,
        original_us=baseline.expected_us,
        speed_of_light_us=baseline.floor_us,
        rewrite=RankedRewrite.of(attempt, baseline.expected_us, patch),
        findings=attempt.findings,
    )


def _earlier_attempt(launch: OpenedLaunch, code: str) -> Attempt | None:
    """Return the attempt in the journal that has the same module as this code gives, if there is one."""
    try:
        source = as_module(code, launch.extraction.source, launch.extraction)
    except Unusable:
        return None
    return next((attempt for attempt in launch.attempts if attempt.source == source), None)
