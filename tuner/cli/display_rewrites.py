"""Prints, for people, how kernels that a language model wrote have fared: `tuner optimize` and `suite`.

A rewrite is a new version of a kernel's source code. The speed of light is the time that the work would take
at the hardware's peak rates. `fast_p` is the share of problems solved over p times as fast as the reference.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from tuner.cli.layout import Table
from tuner.cli.terminal import Terminal
from tuner.cli.wording import describe_fast_p
from tuner.formatting import format_time, status_label

if TYPE_CHECKING:
    from tuner.commands.optimize.results import Optimized
    from tuner.commands.rank.suite import SuiteScore

_STAGE_LABELS = {
    "parse": "had no usable code",
    "compile": "did not compile",
    "duplicate": "repeated another",
    "cpu_check": "failed a check on the CPU",
    "forecast": "passed on the CPU and had no turn on a GPU",
    "gpu_check": "failed a check on the GPU",
    "measured": "passed on the GPU",
}


def show_optimized(result: "Optimized", patch_files: Mapping[int, Path], terminal: Terminal) -> None:
    """Print the original and the rewrites that were kept. `patch_files` is keyed by a rewrite's number."""
    time_header = "measured" if result.mode == "measured" else "predicted"
    table = Table("", time_header, "speed-up", "patch", text="plan")
    table.add_row("original", format_time(result.original_us))
    kept = [result.best, *result.shortlist] if result.best else result.shortlist
    for rewrite in kept:
        table.add_row(
            f"rewrite {rewrite.number}",
            format_time(rewrite.time_us),
            f"{rewrite.speedup:.2f}x" if rewrite.speedup else "",
            str(patch_files[rewrite.number]),
            rewrite.plan,
        )
    table.add_row("speed of light", format_time(result.speed_of_light_us or None))
    terminal.table(f"{result.kernel} on the {result.gpu}", table, _optimized_notes(result))


def _optimized_notes(result: "Optimized") -> list[str]:
    notes = []
    if result.reason:
        notes.append(result.reason)
    if any(result.funnel.values()):
        counts = [f"{count} {_STAGE_LABELS[stage]}" for stage, count in result.funnel.items() if count]
        notes.append(f"Of the rewrites, {', '.join(counts)}.")
    if result.best:
        shapes = result.best.shapes_checked["gpu"]
        notes.append(f"Shapes checked on the GPU: {shapes}.")
    if result.shortlist:
        notes.append("These rewrites are unchecked: none has run on a GPU.")
    return [*notes, *result.warnings, str(result.llm)]


def show_suite(score: "SuiteScore", terminal: Terminal) -> None:
    """Print the best solution of each problem, and the totals over all problems."""
    table = Table("problem", "status", score.mode, "speed-up", "of peak", text="")
    for problem in score.problems:
        figures = ["", "", ""]
        if problem.speedup:
            share = problem.speed_of_light_share or 0
            figures = [format_time(problem.time_us), f"{problem.speedup:.2f}x", f"{share:.0%}"]
        table.add_row(problem.problem, status_label(problem.status), *figures, problem.detail)
    notes = ["Predicted, and checked only on the CPU."]
    if score.correct is not None:
        notes = [f"{score.correct:.0%} of the problems have a correct solution."]
    notes.append(describe_fast_p(score.fast_p))
    if score.speed_of_light_share:
        notes.append(f"The solutions reach {score.speed_of_light_share:.0%} of the hardware's peak.")
    terminal.table(f"Each problem's best solution, on the {score.gpu}", table, [*notes, *score.warnings])
