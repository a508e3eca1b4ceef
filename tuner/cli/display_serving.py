"""Prints, for people, what tuning has stored and how programs are served from it.

To serve a call is to launch its kernel in a tuned configuration. That comes from a winner, which is the best
configuration for exactly that call, or from a rule, which chooses one by the call's sizes. A call that gets
neither is a miss, and runs as the script wrote it.
"""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from collectors.records.transformations import split
from tuner.cli.terminal import Terminal
from tuner.cli.wording import counted
from tuner.formatting import (
    TIMING_LABELS,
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
_SOURCE_LABELS = {
    "exact": "the stored winner",
    "rule": "the rule for sizes that were not tuned",
    "script": "the script's own choice",
}


def show_winners(winners: Sequence[Winner], terminal: Terminal) -> None:
    """Print each winner's call, time and configuration, for `tuner show`."""
    for winner in winners:
        terminal.heading(f"{winner.kernel}({winner.signature})")
        terminal.fields(_winner_rows(winner))
    if not winners:
        terminal.print("No winner is stored.")


def _winner_rows(winner: Winner) -> list[Sequence[str]]:
    rows: list[Sequence[str]] = [("winner", format_time(winner.time_us), format_config(winner.config))]
    if transformed := winner.transformed:
        variant = format_variant(transformed.config, transformed.transformations)
        rows.append(("transformed", format_time(transformed.time_us), variant))
    if winner.baseline_us == winner.served_us:
        rows.append(("speed-up", "none: this is the script's own configuration"))
    elif winner.baseline_us:
        gain = f"{winner.baseline_us / winner.served_us:.2f}x as fast as the baseline"
        rows.append(("speed-up", f"{gain}'s {format_time(winner.baseline_us)}"))
    conditions = f"on the {winner.gpu}, with Triton {winner.triton_version}, {TIMING_LABELS[winner.timing]}"
    if not winner.device_name:  # Its time came from a recorded table, and not from a GPU.
        return [*rows, ("replayed", conditions), ("unused", "`tuner exec` needs a result from a real GPU")]
    rows.append(("measured", conditions))
    if is_outdated(winner):
        rows.append(("unused", "it is from an earlier release, and not served until `tuner run` checks it"))
    return rows


def show_rules(rules: Sequence[Rule], terminal: Terminal) -> None:
    """Print each rule as its regions of sizes, with the configuration for each region."""
    for rule in rules:
        if not rule.axes:  # No size varies, so the rule says no more than its winner does.
            continue
        spans = ", ".join(f"{name} from {bounds.low} to {bounds.high}" for name, bounds in rule.axes.items())
        terminal.heading(f"The rule for {rule.kernel} on the {rule.gpu}, with {spans}")
        for leaf, region in rule.regions():
            option = rule.options[leaf]
            terminal.print(f"  if {format_region(region, option)}:")
            terminal.print(f"    {format_variant(option.config, option.transformations)}")
        origin = "measured" if rule.device_name else "replayed"
        tuned_sizes = "; ".join(map(format_sizes, rule.measured_at))
        terminal.print(f"It was {origin} at {tuned_sizes}. At other sizes, its choice is a prediction.")


def show_picks(answer: "Answer[KernelPick]", terminal: Terminal) -> None:
    """Print the configuration that each launch would be served, and why, for `tuner pick`."""
    for kernel in answer.kernels:
        terminal.heading(f"{kernel.name}({kernel.signature})")
        config = format_variant(kernel.config, kernel.transformations)
        source = f"{_SOURCE_LABELS[kernel.source]}, since {kernel.reason}"
        terminal.fields([("runs with", config), ("which is", source)])


def show_call_stats(all_stats: Sequence[CallStats], terminal: Terminal) -> None:
    """Print each kernel's hits and misses, for `tuner exec --stats`.

    `all_stats` has one entry for each distinct call, the most frequent first.
    """
    stats_by_kernel: dict[str, list[CallStats]] = {}
    for stats in all_stats:
        stats_by_kernel.setdefault(stats.kernel, []).append(stats)
    for kernel, kernel_stats in stats_by_kernel.items():
        _show_kernel_stats(kernel, kernel_stats, terminal)
    if not all_stats:
        terminal.print("No launch was counted.")


def _show_kernel_stats(kernel: str, kernel_stats: Sequence[CallStats], terminal: Terminal) -> None:
    by_source = Counter[str]()
    served_by_config = Counter[str]()
    missed_by_reason = Counter[str]()
    for stats in kernel_stats:
        by_source[stats.source] += stats.calls
        if stats.config is None:
            missed_by_reason[stats.reason] += stats.calls
        else:
            served_by_config[format_variant(*split(stats.config))] += stats.calls
    outcomes = f"{by_source['exact']} exact, {by_source['rule']} by rule, {by_source['script']} missed"
    terminal.heading(f"{kernel}: {outcomes}")
    served = served_by_config.most_common(LINES_SHOWN)
    missed = missed_by_reason.most_common(LINES_SHOWN)
    rows = [(f"{counted(calls, 'call')} ran with", config) for config, calls in served]
    rows += [(f"{counted(calls, 'call')} ran untuned", f"since {reason}") for reason, calls in missed]
    terminal.fields(rows)
