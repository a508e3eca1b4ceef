"""Prints the result of `tuner run` for people.

For each distinct launch of a kernel it shows the baseline, which is the script's own configuration, and the
best configuration that the search found. A run of many launches gets a ranking of its kernels instead, so
that it fits a screen. The other `display_*.py` modules print that, and the other commands' results.
"""

import os
from collections import Counter

from rich.console import Console
from rich.table import Table

from collectors import logs
from collectors.records.outcomes import Status
from tuner.cli.display_ranking import show_kernel_ranking
from tuner.cli.display_serving import show_rules
from tuner.formatting import (
    describe_program_gain,
    describe_transformed,
    format_config,
    format_cost,
    triton_config,
)
from tuner.results import Choice, Cover, Ending, KernelResult, RunResult

MAX_DETAILED = 3
"""The most launches that are each shown in full, without `--verbose`."""


def shows_each_launch(launches: int) -> bool:
    return launches <= MAX_DETAILED or bool(os.environ.get(logs.VARIABLE))


def show_run(result: RunResult, console: Console, exec_command: str) -> None:
    """Print the warnings, the launches, the gain, and what to do next. `exec_command` serves the winners."""
    for warning in result.warnings:
        console.print(warning, style="yellow")
    is_detailed = shows_each_launch(len(result.kernels))
    if is_detailed:
        for kernel in result.kernels:
            _show_kernel(kernel, result, console)
    if len(result.kernels) > MAX_DETAILED:
        show_kernel_ranking(result, console)
    for cover in result.covers:
        _show_cover(cover, result, console)
    if shows_each_launch(len(result.rules)):
        show_rules(result.rules, console)
    _show_gains(result, console)
    if not is_detailed:
        console.print("--verbose or --report OUT.html shows each launch, with its configuration.")
    if result.mode == "measured" and (
        result.rules or any(winner.is_worth_serving for winner in result.winners)
    ):
        console.print(f"\nTo run with the winners: {exec_command}")


def _show_gains(result: RunResult, console: Console) -> None:
    """Print the gain of the kernels together, that of the program, and what a language model cost."""
    if len(result.kernels) > 1 and result.gain:
        origin = _origin(result, contended=any(kernel.contended for kernel in result.kernels))
        console.print(f"\nGain over all calls of the tuned kernels: {result.gain:.2f}x ({origin}).")
    if result.program:
        console.print(describe_program_gain(result.program), style="bold")
    if result.llm:
        spending = str(result.llm)
        if result.llm_weight is not None:
            spending += f" Its forecasts ended with a weight of {result.llm_weight:.2f}."
        console.print(f"\n{spending}")


def _show_kernel(kernel: KernelResult, result: RunResult, console: Console) -> None:
    console.print(f"\n{kernel.name}({kernel.signature})", style="bold")
    table = Table(box=None, show_header=False)
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    _add_outcome_rows(table, kernel, result)
    _add_search_rows(table, kernel, result)
    _add_space_rows(table, kernel)
    console.print(table, soft_wrap=False)
    for note in kernel.notes:
        console.print(note)
    if kernel.best and kernel.language == "triton":
        console.print(triton_config(kernel.best.config), style="green")


def _add_outcome_rows(table: Table, kernel: KernelResult, result: RunResult) -> None:
    """Add the baseline, the best configuration, and how the two differ."""
    table.add_row("baseline", _describe_choice(kernel.baseline))
    table.add_row("best", _describe_choice(kernel.best))
    if kernel.changed:
        changes = [f"{name} {old} -> {new}" for name, (old, new) in kernel.changed.items()]
        table.add_row("changed", ", ".join(changes))
    if kernel.transformed:
        table.add_row("transformed", describe_transformed(kernel.transformed))
    if kernel.gain:
        label = "speed-up" if result.objective == "time" else "less energy"
        table.add_row(label, f"{kernel.gain:.2f}x ({_origin(result, kernel.contended)})")


def _origin(result: RunResult, contended: bool) -> str:
    return "unreliable: another process was using the GPU" if contended else result.mode


def _add_search_rows(table: Table, kernel: KernelResult, result: RunResult) -> None:
    """Add how much the search measured, why it stopped, and how many configurations failed."""
    used = "none" if result.mode == "predicted" else f"{kernel.measurements} of {kernel.budget}"
    considered = f"{kernel.candidates} candidates forecast and {kernel.compiled} compiled"
    table.add_row("measurements", f"{used}, from {considered}")
    if kernel.ending and kernel.gain_left_pct is not None:
        gain_left = f"measuring all others would gain a predicted {kernel.gain_left_pct:.1f}%"
        table.add_row("stopped", f"{kernel.ending.reason}: {gain_left}")
    elif kernel.ending == Ending.REJECTIONS:
        table.add_row("stopped", kernel.ending.reason)
    failures = Counter(trial.status for trial in kernel.trials if trial.status != Status.OK)
    if failures:
        table.add_row("failed", ", ".join(f"{count} {status}" for status, count in failures.items()))


def _add_space_rows(table: Table, kernel: KernelResult) -> None:
    """Add the parameters that were not tuned (frozen), or were tuned over a narrower range (limited)."""
    for name, reason in kernel.frozen.items():
        table.add_row("frozen", f"{name}: {reason}")
    for name, reason in kernel.limited.items():
        values = kernel.space[name]
        table.add_row("limited", f"{name} is tuned from {min(values)} to {max(values)}: {reason}")
        table.add_row("", f"If your data rule that out, vouch for other values with --space {name}=...")


def _describe_choice(choice: Choice | None) -> str:
    if choice is None:
        return "none"
    if choice.measured:
        return f"{format_cost(choice)}  {format_config(choice.config)}"
    interval = f" ({choice.low_us:.1f} to {choice.high_us:.1f})" if choice.low_us else ""
    return f"{format_cost(choice)} predicted{interval}  {format_config(choice.config)}"


def _show_cover(cover: Cover, result: RunResult, console: Console) -> None:
    """Print the answer to `--cover`: the few configurations that together serve all shapes of a kernel."""
    title = f"{cover.name}: {len(cover.configs)} to stay within {cover.loss_pct:g}% on every shape"
    console.print(f"\n{title}", style="bold")
    for member in cover.configs:
        console.print(triton_config(member.config), style="green")
        shapes = "; ".join(result.kernels[index].signature for index in member.kernels)
        console.print(f"  at worst {member.worst_loss_pct:.1f}% off, for {shapes}")
