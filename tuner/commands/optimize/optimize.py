"""`tuner optimize`: has a language model rewrite a script's costliest kernel, and returns a patch.

This module opens the launch (`open_launch.py`), decides whether it is worth rewriting, runs the search
(`search.py`), and gathers the result. With a GPU, that is the fastest rewrite that was measured to be right.
With none, it is a shortlist by forecast. No file of the user's is changed.
"""

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from collectors.records.script import Script
from surrogate.llm.client import Client
from surrogate.llm.settings import LlmSettings, Spend
from tuner.commands.optimize.open_launch import OpenedLaunch, open_launch
from tuner.commands.optimize.results import Optimized, RankedRewrite
from tuner.commands.optimize.search import RewriteSearch
from tuner.formatting import format_time
from tuner.rewrite.attempt import ORIGINAL, Attempt, Stage
from tuner.rewrite.funnel import Baseline
from tuner.rewrite.selection import MIN_GAIN, winner

NEAR_FLOOR = 1.2
"""No kernel reaches the GPU's peak rates, so one within this factor of them has little left to gain."""
SHORTLIST_LENGTH = 3


@dataclass(frozen=True)
class OptimizeRequest:
    """The user's options for one run."""

    script: Script
    llm: LlmSettings
    kernel: str | None = None
    """The name of the kernel to rewrite. By default it is the costliest."""
    gpu: str | None = None
    budget: int = 8
    """The most rewrites to measure on the GPU."""
    rewrites: int = 24
    """The most rewrites to ask for. Like `budget`, it counts what earlier runs on the same launch did."""
    model: str | None = None
    """The performance model that makes the forecasts, if it is not the default one."""
    sandboxed: bool = True


def optimize(request: OptimizeRequest, report: Callable[[str], None]) -> Optimized:
    """Run the command. `report` is given a line of progress for each rewrite."""
    llm_warnings: list[str] = []
    client = Client(request.llm, llm_warnings.append)
    with open_launch(
        script=request.script,
        kernel=request.kernel,
        gpu=request.gpu,
        budget=request.budget,
        sandboxed=request.sandboxed,
        model=request.model,
    ) as launch:
        report(launch.target.headline)
        if launch.target.mode == "measured":
            launch.measure_baseline()
        reason_not_to_search = _reason_not_to_search(launch.funnel.baseline)
        if not reason_not_to_search:
            search = RewriteSearch(
                launch, client, max_rewrites=request.rewrites, max_measurements=request.budget, report=report
            )
            search.run()
        return _result(launch, reason_not_to_search, llm_warnings, client.spend)


def _reason_not_to_search(baseline: Baseline) -> str:
    """Return two sentences for the user if the kernel is already near the GPU's limit, or else ""."""
    time_us = baseline.expected_us
    if not time_us or time_us > NEAR_FLOOR * baseline.floor_us:
        return ""
    takes = "takes" if baseline.time_us else "is predicted to take"
    return (
        f"It {takes} {format_time(time_us)}, and its speed of light with the launch is "
        f"{format_time(baseline.floor_us)}. Only fusing it with its neighbours would gain much."
    )


def _result(
    launch: OpenedLaunch, reason_not_to_search: str, llm_warnings: Sequence[str], spend: Spend
) -> Optimized:
    baseline = launch.funnel.baseline
    is_measured = launch.target.mode == "measured"
    original_us = baseline.time_us if is_measured else baseline.forecast_us
    best = winner(launch.attempts) if is_measured else None
    shortlist = [] if is_measured else _shortlist(launch.attempts, original_us)
    reason = ""
    if not (best or shortlist):
        verb = "was" if is_measured else "is predicted to be"
        reason = reason_not_to_search or f"No rewrite {verb} both right and {MIN_GAIN - 1:.0%} faster."

    tuned_warnings = []
    if best and launch.transformed and launch.transformed.time_us < best.expected_us:
        tuned_time = format_time(launch.transformed.time_us)
        tuned_warnings.append(
            f"`tuner run` reached {tuned_time} with no rewrite, and `tuner exec` serves that."
        )

    def with_patch(attempt: Attempt) -> RankedRewrite:
        return RankedRewrite.of(attempt, original_us, launch.patch(attempt))

    stage_counts = Counter(attempt.stage for attempt in launch.attempts if attempt.number != ORIGINAL)
    return Optimized(
        gpu=launch.target.gpu.name,
        mode=launch.target.mode,
        kernel=launch.extraction.kernel,
        original_us=original_us,
        speed_of_light_us=baseline.floor_us,
        reason=reason,
        best=with_patch(best) if best else None,
        shortlist=tuple(map(with_patch, shortlist)),
        rewrites=tuple(RankedRewrite.of(attempt, original_us) for attempt in launch.attempts),
        funnel={str(stage): stage_counts[stage] for stage in Stage},
        warnings=(*launch.warnings, *tuned_warnings, *llm_warnings),
        llm=spend,
    )


def _shortlist(attempts: Sequence[Attempt], original_us: float | None) -> list[Attempt]:
    """Return the few sound attempts that are forecast to gain most, the fastest first."""
    time_to_beat_us = original_us or math.inf
    sound = [attempt for attempt in attempts if attempt.is_sound]
    promising = [attempt for attempt in sound if MIN_GAIN * attempt.expected_us <= time_to_beat_us]
    return sorted(promising, key=lambda attempt: attempt.expected_us)[:SHORTLIST_LENGTH]
