"""The funnel for one rewrite that someone else has written."""

from dataclasses import dataclass

from tuner.commands.optimize.open_launch import OpenLaunch
from tuner.commands.optimize.results import RankedRewrite
from tuner.rewrite.attempt import Stage
from tuner.rewrite.replies import Unusable, as_module


@dataclass(frozen=True)
class RewriteVerdict:
    gpu: str
    original_us: float | None
    speed_of_light_us: float
    rewrite: RankedRewrite
    findings: tuple[str, ...]


def verdict(launch: OpenLaunch, code: str, plan: str = "") -> RewriteVerdict:
    """It is measured whenever there is a GPU. Code that was judged before is not run again."""
    launch.add_original()
    try:
        source = as_module(code, launch.extraction.source, launch.extraction)
    except Unusable:
        source = None
    attempt = next((own for own in launch.attempts if own.source == source), None) or launch.add(plan, code)
    if launch.target.mode == "measured":
        launch.measure_baseline()
        attempt = launch.measure(attempt) if attempt.stage == Stage.FORECAST else attempt
    baseline = launch.funnel.baseline
    rewrite = RankedRewrite.of(
        attempt, baseline.expected_us, launch.patch(attempt) if attempt.is_sound else ""
    )
    return RewriteVerdict(
        launch.target.gpu.name, baseline.expected_us, baseline.floor_us, rewrite, attempt.findings
    )
