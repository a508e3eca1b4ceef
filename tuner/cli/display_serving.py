"""Prints, for people, what tuning has stored and how programs are served from it.

To serve a call is to launch its kernel in a tuned configuration. That comes from a winner, which is the best
configuration for exactly that call, or from a rule, which chooses one by the call's sizes. A call that gets
neither is a miss, and runs as the script wrote it.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from tuner.formatting import (
    describe_transformed,
    format_config,
    format_region,
    format_sizes,
    format_time,
    format_variant,
)
from tuner.winners.call_stats import CallStats
from tuner.winners.rule import Rule
from tuner.winners.tuned import is_outdated
from tuner.winners.winner import Winner

if TYPE_CHECKING:
    from tuner.commands.pick import KernelPick
    from tuner.commands.predict.answers import Answer

LINES_SHOWN = 3
"""The most served configurations, and the most reasons for a miss, that are listed for one kernel."""
_SOURCE_LABELS = {"exact": "its winner", "rule": "by its rule", "script": "the script's own choice"}


def show_winners(winners: Sequence[Winner], console: Console) -> None:
    """Print each winner's call, time and configuration, for `tuner show`."""
    for winner in winners:
        outcome = format_time(winner.time_us)
        if winner.baseline_us:
            outcome += f", {winner.baseline_us / winner.time_us:.2f}x the baseline"
        conditions = f"{winner.gpu}, Triton {winner.triton_version}, {winner.timing}"
        console.print(f"{winner.kernel}({winner.signature})", style="bold")
        console.print(f"  {conditions}: {outcome} ({_origin_of(winner)})")
        console.print(f"  {format_config(winner.config)}")
        if winner.transformed:
            console.print(f"  served transformed: {describe_transformed(winner.transformed)}")
    if not winners:
        console.print("No winner is stored.")


def _origin_of(winner: Winner) -> str:
    if not winner.device_name:  # Its time came from a recorded table, and not from a GPU.
        return "replayed, and never served"
    if is_outdated(winner):
        return "measured by an earlier release, and not served until `tuner run` checks it again"
    return "measured"


def show_rules(rules: Sequence[Rule], console: Console) -> None:
    """Print each rule as its regions of sizes, with the configuration for each region."""
    for rule in rules:
        if not rule.axes:  # No size varies, so the rule says no more than its winner does.
            continue
        spans = ", ".join(f"{name} from {bounds.low} to {bounds.high}" for name, bounds in rule.axes.items())
        console.print(f"\n{rule.kernel} on the {rule.gpu}, for {spans}", style="bold")
        for leaf, region in rule.regions():
            option = rule.options[leaf]
            console.print(
                f"  {format_region(region, option)}: {format_variant(option.config, option.transformations)}"
            )
        origin = "measured" if rule.device_name else "replayed"
        tuned_sizes = "; ".join(map(format_sizes, rule.measured_at))
        console.print(f"  It was {origin} at {tuned_sizes}. The rest is predicted.")


def show_picks(answer: "Answer[KernelPick]", console: Console) -> None:
    """Print the configuration that each launch would be served, and why, for `tuner pick`."""
    for kernel in answer.kernels:
        console.print(f"{kernel.name}({kernel.signature})", style="bold")
        console.print(f"  {format_variant(kernel.config, kernel.transformations)}", style="green")
        console.print(f"  {_SOURCE_LABELS[kernel.source]}, since {kernel.reason}")


def show_call_stats(all_stats: Sequence[CallStats], console: Console) -> None:
    """Print each kernel's hits and misses, for `tuner exec --stats`.

    `all_stats` has one entry for each distinct call, the most frequent first.
    """
    stats_by_kernel: dict[str, list[CallStats]] = {}
    for stats in all_stats:
        stats_by_kernel.setdefault(stats.kernel, []).append(stats)
    for kernel, kernel_stats in stats_by_kernel.items():
        _show_kernel_stats(kernel, kernel_stats, console)
    if not all_stats:
        console.print("No launch was counted.")


def _show_kernel_stats(kernel: str, kernel_stats: Sequence[CallStats], console: Console) -> None:
    by_source = Counter[str]()
    served_by_config = Counter[str]()
    missed_by_reason = Counter[str]()
    for stats in kernel_stats:
        by_source[stats.source] += stats.calls
        if stats.config is None:
            missed_by_reason[stats.reason] += stats.calls
        else:
            served_by_config[format_config(stats.config)] += stats.calls
    console.print(
        f"{kernel}: {by_source['exact']} exact, {by_source['rule']} by rule, {by_source['script']} missed"
    )
    for config, calls in served_by_config.most_common(LINES_SHOWN):
        console.print(f"  {calls} served: {config}")
    for reason, calls in missed_by_reason.most_common(LINES_SHOWN):
        console.print(f"  {calls} missed: {reason}")
