"""Rules, picks and the tallies of serving, as text for people."""

from collections import Counter
from collections.abc import Sequence
from typing import TYPE_CHECKING

from rich.console import Console

from tuner.formatting import format_config, format_region, format_sizes
from tuner.winners.call_stats import CallStats
from tuner.winners.rule import Rule

if TYPE_CHECKING:
    from tuner.commands.pick import KernelPick
    from tuner.commands.predict.answers import Answer

LINES_SHOWN = 3
"""Of a kernel's served configurations, and of its reasons for a miss."""
_SOURCES = {"exact": "its winner", "rule": "by its rule", "script": "the script's own choice"}


def show_rules(rules: Sequence[Rule], console: Console) -> None:
    for rule in (rule for rule in rules if rule.axes):
        spans = ", ".join(f"{name} from {bounds.low} to {bounds.high}" for name, bounds in rule.axes.items())
        console.print(f"\n{rule.kernel} on the {rule.gpu}, for {spans}", style="bold")
        for leaf, reach in rule.regions():
            option = rule.options[leaf]
            console.print(f"  {format_region(reach, option)}: {format_config(option.config)}")
        measured = "; ".join(map(format_sizes, rule.measured_at))
        console.print(
            f"  It was {'measured' if rule.device_name else 'replayed'} at {measured}. The rest is predicted."
        )


def show_picks(answer: "Answer[KernelPick]", console: Console) -> None:
    for kernel in answer.kernels:
        console.print(f"{kernel.name}({kernel.signature})", style="bold")
        console.print(f"  {format_config(kernel.config)}", style="green")
        console.print(f"  {_SOURCES[kernel.source]}, since {kernel.reason}")


def show_tallies(tallies: Sequence[CallStats], console: Console) -> None:
    """`tallies` are distinct, the most frequent first."""
    for kernel in dict.fromkeys(tally.kernel for tally in tallies):
        calls, served, missed = Counter[str](), Counter[str](), Counter[str]()
        for tally in (tally for tally in tallies if tally.kernel == kernel):
            calls[tally.source] += tally.calls
            if tally.config is None:
                missed[tally.reason] += tally.calls
            else:
                served[format_config(tally.config)] += tally.calls
        console.print(f"{kernel}: {calls['exact']} exact, {calls['rule']} by rule, {calls['script']} missed")
        for label, lines in (("served", served), ("missed", missed)):
            for line, count in lines.most_common(LINES_SHOWN):
                console.print(f"  {count} {label}: {line}")
    if not tallies:
        console.print("No launch was counted.")
