"""Prints the result of `tuner run` for people.

For each distinct launch of a kernel it shows the baseline, which is the script's own configuration, and the
best configuration that the search found. A run of many launches gets a ranking of its kernels instead, so
that it fits a screen. The other `display_*.py` modules print that, and the other commands' results.
"""

import os
from collections import Counter
from collections.abc import Iterator, Sequence

from collectors import logs
from collectors.records.outcomes import Status
from tuner.cli.display_ranking import show_kernel_ranking
from tuner.cli.display_serving import show_rules
from tuner.cli.terminal import Terminal
from tuner.cli.wording import counted, interval_cell
from tuner.formatting import (
    describe_program_gain,
    describe_transformations,
    format_config,
    format_cost,
    format_time,
    names_by_reason,
    status_label,
    triton_config,
    without_unset,
)
from tuner.results import Choice, Cover, Ending, KernelResult, RunResult

MAX_DETAILED = 3
"""The most launches that are each shown in full, without `--verbose`."""
MAX_PARAMETERS_AT_A_GLANCE = 4
"""A configuration with more gets a row that lists what changed."""

_Rows = Iterator[Sequence[str]]


def is_verbose() -> bool:
    return bool(os.environ.get(logs.VARIABLE))


def shows_each_launch(launches: int) -> bool:
    return launches <= MAX_DETAILED or is_verbose()


def show_run(result: RunResult, terminal: Terminal) -> None:
    """Print the warnings, the launches and the gain."""
    for warning in result.warnings:
        terminal.print(warning, style="yellow")
    is_detailed = shows_each_launch(len(result.kernels))
    if is_detailed:
        for kernel in result.kernels:
            _show_kernel(kernel, result, terminal)
    if len(result.kernels) > MAX_DETAILED:
        show_kernel_ranking(result, terminal)
    if not is_detailed:
        terminal.print("--verbose or --report OUT.html shows each launch, with its configuration.")
    for cover in result.covers:
        _show_cover(cover, result, terminal)
    if shows_each_launch(len(result.rules)):
        show_rules(result.rules, terminal)
    _show_gains(result, terminal)


def _show_gains(result: RunResult, terminal: Terminal) -> None:
    """Print the gain of the kernels together, that of the program, and what a language model cost."""
    sentences = []
    if len(result.kernels) > 1 and result.gain:
        origin = _origin(result, contended=any(kernel.contended for kernel in result.kernels))
        gain = "as fast" if result.objective == "time" else "less energy"
        sentences.append(f"All calls of the tuned kernels: {result.gain:.2f}x {gain} ({origin}).")
    if result.program:
        sentences.append(describe_program_gain(result.program))
    if sentences:
        terminal.paragraph("\n".join(sentences), style="bold")
    if result.llm:
        spending = str(result.llm)
        if result.llm_weight is not None:
            spending += f" Its forecasts ended with a weight of {result.llm_weight:.2f}."
        terminal.paragraph(spending)


def _show_kernel(kernel: KernelResult, result: RunResult, terminal: Terminal) -> None:
    terminal.heading(f"{kernel.name}({kernel.signature})")
    rows = [*_choice_rows(kernel), *_gain_rows(kernel, result)]
    terminal.fields([*rows, *_search_rows(kernel, result), *_space_rows(kernel)])
    if kernel.best and kernel.language == "triton":
        terminal.code(triton_config(kernel.best.config))
    terminal.notes(kernel.notes)


def _choice_rows(kernel: KernelResult) -> _Rows:
    """Yield the baseline, the best configuration, and any transformed kernel that is faster still."""
    yield _choice_row("baseline", kernel.baseline)
    yield _choice_row("best", kernel.best)
    if transformed := kernel.transformed:
        time = format_time(transformed.time_us) + ("" if transformed.measured else " predicted")
        yield "transformed", time, format_config(transformed.config)
        yield "", "", f"with {describe_transformations(transformed.transformations)}"
    if kernel.best and kernel.changed and len(without_unset(kernel.best.config)) > MAX_PARAMETERS_AT_A_GLANCE:
        yield "changed", ", ".join(f"{name} {old} -> {new}" for name, (old, new) in kernel.changed.items())


def _choice_row(label: str, choice: Choice | None) -> Sequence[str]:
    if choice is None:
        return label, "none"
    cost = format_cost(choice) + ("" if choice.measured else " predicted")
    return label, cost, format_config(choice.config)


def _gain_rows(kernel: KernelResult, result: RunResult) -> _Rows:
    if kernel.gain:
        yield "speed-up" if result.objective == "time" else "saving", _describe_gain(kernel, result)
    intervals = [
        f"{name} {interval_cell(choice.low_us, choice.high_us)} us"
        for name, choice in (("baseline", kernel.baseline), ("best", kernel.best))
        if choice and choice.low_us and not choice.measured
    ]
    if intervals:
        yield "interval", f"{', '.join(intervals)} (90%)"


def _describe_gain(kernel: KernelResult, result: RunResult) -> str:
    if kernel.gain == 1:
        return "none: the baseline is the best that was found"
    comparison = "as fast as" if result.objective == "time" else "less energy than"
    gain = f"{kernel.gain:.2f}x {comparison} the baseline"
    if kernel.transformed:
        gain += " when transformed"
    if result.mode == "predicted":
        return f"predicted to be {gain}"
    return f"{gain} ({_origin(result, kernel.contended)})"


def _origin(result: RunResult, contended: bool) -> str:
    return "unreliable: another process was using the GPU" if contended else result.mode


def _search_rows(kernel: KernelResult, result: RunResult) -> _Rows:
    """Yield how much the search measured, why it stopped, and how many configurations failed."""
    candidates = counted(kernel.candidates, "candidate")
    if result.mode == "predicted":
        yield "search", f"{candidates} predicted, {kernel.compiled} compiled, none measured"
    else:
        transformations = sum(trial.status.ran for trial in kernel.transformed_trials)
        used = f"measured {kernel.measurements - transformations} of {candidates}"
        if transformations:
            used += f" and {counted(transformations, 'transformation')}"
        yield "search", f"{used} (budget: {kernel.budget})"
    if kernel.ending and kernel.gain_left_pct is not None:
        reason = kernel.ending.reason
        if kernel.ending == Ending.BUDGET and kernel.measurements < kernel.budget:
            reason = "the constants' share of the budget is spent"
        yield "stopped", f"{reason} (predicted gain left: {kernel.gain_left_pct:.1f}%)"
    elif kernel.ending == Ending.REJECTIONS:
        yield "stopped", kernel.ending.reason
    failures = Counter(trial.status for trial in kernel.trials if trial.status != Status.OK)
    if failures:
        yield "failed", ", ".join(f"{status_label(status)}: {count}" for status, count in failures.items())


def _space_rows(kernel: KernelResult) -> _Rows:
    """Yield the parameters that were not tuned, or were tuned over a narrower range than usual."""
    for names, reason in names_by_reason(kernel.frozen):
        yield "not tuned", f"{names}: {reason}"
    for name, reason in kernel.limited.items():
        values = kernel.space[name]
        yield "limited", f"{name} is tuned from {min(values)} to {max(values)}: {reason}"
        yield "", f"If your data rule that out, allow other values with --space {name}=..."


def _show_cover(cover: Cover, result: RunResult, terminal: Terminal) -> None:
    """Print the answer to `--cover`: the few configurations that together serve all shapes of a kernel."""
    configs = counted(len(cover.configs), "configuration")
    terminal.heading(f"{cover.name}: {configs} to stay within {cover.loss_pct:g}% on every shape")
    for member in cover.configs:
        terminal.code(triton_config(member.config))
        shapes = "; ".join(result.kernels[index].signature for index in member.kernels)
        terminal.print(f"    at worst {member.worst_loss_pct:.1f}% off the best, for {shapes}")
