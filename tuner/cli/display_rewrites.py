"""Prints, for people, how kernels that a language model wrote have fared: `tuner optimize` and `suite`.

A rewrite is a new version of a kernel's source code. The speed of light is the time that the work would take
at the hardware's peak rates. `fast_p` is the share of problems solved over p times as fast as the reference.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from rich.console import Console

from tuner.cli.tables import plain_table, show_table
from tuner.formatting import format_time

if TYPE_CHECKING:
    from tuner.commands.optimize.results import Optimized
    from tuner.commands.rank.suite import SuiteScore


def show_optimized(result: "Optimized", patch_files: Mapping[int, Path], console: Console) -> None:
    """Print the original and the rewrites that were kept. `patch_files` is keyed by a rewrite's number."""
    time_header = "measured" if result.mode == "measured" else "predicted"
    table = plain_table("", time_header, "speed-up", "patch", "plan")
    table.add_row("original", format_time(result.original_us), "", "", "")
    kept = [result.best, *result.shortlist] if result.best else result.shortlist
    for rewrite in kept:
        table.add_row(
            f"rewrite {rewrite.number}",
            format_time(rewrite.time_us),
            f"{rewrite.speedup:.2f}x" if rewrite.speedup else "",
            str(patch_files[rewrite.number]),
            rewrite.plan,
        )
    table.add_row("speed of light", format_time(result.speed_of_light_us or None), "", "", "")
    show_table(console, f"{result.kernel} on the {result.gpu}", table, _optimized_notes(result, patch_files))


def _optimized_notes(result: "Optimized", patch_files: Mapping[int, Path]) -> list[str]:
    notes = []
    if result.reason:
        notes.append(result.reason)
    if any(result.funnel.values()):
        counts = ", ".join(f"{stage} {count}" for stage, count in result.funnel.items())
        notes.append(f"Rewrites that ended at each stage: {counts}.")
    if result.best:
        shapes = result.best.shapes_checked["gpu"]
        patch_file = patch_files[result.best.number]
        notes.append(f"Shapes checked on the GPU: {shapes}. Read the patch, then: patch -p1 < {patch_file}")
    if result.shortlist:
        notes.append("These are unchecked: none has run on a GPU. There, the same command goes on from here.")
    return [*notes, *result.warnings, str(result.llm)]


def show_suite(score: "SuiteScore", console: Console) -> None:
    """Print the best solution of each problem, and the totals over all problems."""
    table = plain_table("problem", "status", score.mode, "speed-up", "of the speed of light", "")
    for problem in score.problems:
        figures = ["", "", ""]
        if problem.speedup:
            share = problem.speed_of_light_share or 0
            figures = [format_time(problem.time_us), f"{problem.speedup:.2f}x", f"{share:.0%}"]
        table.add_row(problem.problem, problem.status, *figures, problem.detail)
    totals = [f"fast_{speed_up} = {share:.2f}" for speed_up, share in score.fast_p.items()]
    if score.speed_of_light_share:
        totals.append(f"{score.speed_of_light_share:.0%} of the speed of light")
    correct = (
        "Predicted, and checked only on the CPU" if score.correct is None else f"{score.correct:.0%} correct"
    )
    show_table(console, f"On the {score.gpu}", table, [f"{correct}: {', '.join(totals)}.", *score.warnings])
