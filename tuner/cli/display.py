"""Results as text for people."""

from collections import Counter
from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from collectors.records.outcomes import Status
from surrogate.model.forecast import Basis
from tuner.cli.display_serving import show_rules
from tuner.formatting import format_config, format_cost, format_time, triton_config
from tuner.results import Choice, Cover, Ending, KernelResult, RunResult
from tuner.winners.tuned import is_outdated
from tuner.winners.winner import Winner

BASES = {
    Basis.GPU: "trained on this GPU",
    Basis.ARCHITECTURE: "trained on its architecture",
    Basis.SPEC: "spec sheet only",
}


def plain_table(*headers: str) -> Table:
    table = Table(box=None, header_style="dim", show_header=any(headers))
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def show_table(console: Console, title: str, table: Table, notes: Sequence[str]) -> None:
    console.print(f"\n{title}", style="bold")
    console.print(table, soft_wrap=False)
    for note in dict.fromkeys(notes):
        console.print(note)


def show_winners(winners: Sequence[Winner], console: Console) -> None:
    for winner in winners:
        speedup = f", {winner.baseline_us / winner.time_us:.2f}x the baseline" if winner.baseline_us else ""
        how = "measured" if winner.device_name else "replayed, and never served"
        if winner.device_name and is_outdated(winner):
            how = "measured by an earlier release, and not served until `tuner run` checks it again"
        console.print(f"{winner.kernel}({winner.signature})", style="bold")
        where = f"{winner.gpu}, Triton {winner.triton_version}, {winner.timing}"
        console.print(f"  {where}: {format_time(winner.time_us)}{speedup} ({how})")
        console.print(f"  {format_config(winner.config)}")
    if not winners:
        console.print("No winner is stored.")


def show_run(result: RunResult, console: Console) -> None:
    for warning in result.warnings:
        console.print(warning, style="yellow")
    for kernel in result.kernels:
        console.print(f"\n{kernel.name}({kernel.signature})", style="bold")
        console.print(_summary(kernel, result), soft_wrap=False)
        for note in kernel.notes:
            console.print(note)
        if kernel.best and kernel.language == "triton":
            console.print(triton_config(kernel.best.config), style="green")
    for cover in result.covers:
        _show_cover(cover, result, console)
    show_rules(result.rules, console)
    if result.kernels[1:] and result.gain:
        console.print(f"\nGain over all calls together: {result.gain:.2f}x ({result.mode}).")
    if result.llm:
        weight = result.llm_weight
        suffix = "" if weight is None else f" Its forecasts ended with a weight of {weight:.2f}."
        console.print(f"\n{result.llm}{suffix}")


def _show_cover(cover: Cover, result: RunResult, console: Console) -> None:
    title = f"{cover.name}: {len(cover.configs)} to stay within {cover.loss_pct:g}% on every shape"
    console.print(f"\n{title}", style="bold")
    for chosen in cover.configs:
        console.print(triton_config(chosen.config), style="green")
        shapes = "; ".join(result.kernels[index].signature for index in chosen.kernels)
        console.print(f"  at worst {chosen.worst_loss_pct:.1f}% off, for {shapes}")


def _summary(kernel: KernelResult, result: RunResult) -> Table:
    table = Table(box=None, show_header=False)
    table.add_column(style="dim", no_wrap=True)
    table.add_column(overflow="fold")
    for label, choice in (("baseline", kernel.baseline), ("best", kernel.best)):
        table.add_row(label, _describe(choice))
    if kernel.changed:
        table.add_row(
            "changed", ", ".join(f"{name} {old} -> {new}" for name, (old, new) in kernel.changed.items())
        )
    if kernel.gain:
        label = "speed-up" if result.objective == "time" else "less energy"
        table.add_row(label, f"{kernel.gain:.2f}x ({result.mode})")
    used = "none" if result.mode == "predicted" else f"{kernel.measurements} of {kernel.budget}"
    considered = f"{kernel.candidates} candidates forecast and {kernel.compiled} compiled"
    table.add_row("measurements", f"{used}, from {considered}")
    if kernel.ending and kernel.gain_left_pct is not None:
        left = f"measuring all others would gain a predicted {kernel.gain_left_pct:.1f}%"
        table.add_row("stopped", f"{kernel.ending.reason}: {left}")
    elif kernel.ending == Ending.REJECTIONS:
        table.add_row("stopped", kernel.ending.reason)
    if failures := Counter(trial.status for trial in kernel.trials if trial.status != Status.OK):
        table.add_row("failed", ", ".join(f"{count} {status}" for status, count in failures.items()))
    for name, reason in kernel.frozen.items():
        table.add_row("frozen", f"{name}: {reason}")
    for name, reason in kernel.limited.items():
        values = kernel.space[name]
        table.add_row("limited", f"{name} is tuned from {min(values)} to {max(values)}: {reason}")
        table.add_row("", f"If your data rule that out, vouch for other values with --space {name}=...")
    return table


def _describe(choice: Choice | None) -> str:
    if choice is None:
        return "none"
    if choice.measured:
        return f"{format_cost(choice)}  {format_config(choice.config)}"
    interval = f" ({choice.low_us:.1f} to {choice.high_us:.1f})" if choice.low_us else ""
    return f"{format_cost(choice)} predicted{interval}  {format_config(choice.config)}"
