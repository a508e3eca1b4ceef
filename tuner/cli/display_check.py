"""Prints the verdict of `tuner check` for people."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from collectors.io.printable import printable
from collectors.records.outcomes import Status
from tuner.cli.layout import Table
from tuner.cli.terminal import Terminal
from tuner.commands.check.verdict import Failure, FailureKind, Verdict
from tuner.commands.check.wording import changed_first, comparison_cells, failures_by_cause, headline

_ROLE_LABELS = {"launch": "called at", "kernel": "defined at"}


def show_verdict(verdict: Verdict, terminal: Terminal) -> None:
    """Print how many configurations fit on each GPU, the launches that changed, and each failure."""
    for answer in verdict.answers:
        statuses = [prediction.status for kernel in answer.kernels for prediction in kernel.candidates]
        fitting = statuses.count(Status.OK)
        terminal.print(f"{answer.gpu}: {fitting} of {len(statuses)} configurations compile and fit the GPU.")
    for note in verdict.notes:
        terminal.print(printable(note), style="yellow")
    if changed := changed_first(verdict.comparisons):
        table = Table("launch", "GPU", "before -> now", "ratio (90% interval)", "bytes spilled")
        launch_above = ""
        for gpu, launch, times, ratio, spills in map(comparison_cells, changed):
            shown_launch = "" if launch == launch_above else launch
            shown_spills = "" if spills == "0" else spills
            table.add_row(*map(printable, (shown_launch, gpu, times, ratio, shown_spills)))
            launch_above = launch
        terminal.table("Predicted times that differ from the baseline's", table)
    for failure, gpus_by_detail in _failures_by_launch(verdict.failures).items():
        _show_failure(failure, gpus_by_detail, terminal)
    terminal.paragraph(headline(verdict), style="bold")


def _failures_by_launch(failures: Sequence[Failure]) -> dict[Failure, dict[str, list[str]]]:
    """Join the failures that differ only in their GPU and its figures. Give each detail with its GPUs."""
    joined: dict[Failure, dict[str, list[str]]] = {}
    for failure, gpus in failures_by_cause(failures).items():
        joined.setdefault(replace(failure, detail=""), {})[failure.detail] = gpus
    return joined


def _show_failure(failure: Failure, gpus_by_detail: Mapping[str, list[str]], terminal: Terminal) -> None:
    gpus = dict.fromkeys(gpu for names in gpus_by_detail.values() for gpu in names)
    terminal.heading(printable(f"{failure.kind.headline} on the {', '.join(gpus)}:"), style="red")
    rows = []
    if failure.kernel:
        rows.append(("launch", failure.subject))
    if failure.test:
        rows.append(("test", failure.test))
    label = "slowdown" if failure.kind == FailureKind.SLOWER else "problem"
    for detail, names in gpus_by_detail.items():
        rows.append((label, detail if len(names) == len(gpus) else f"{', '.join(names)}: {detail}"))
    if failure.changes:
        rows.append(("changed", "; ".join(failure.changes)))
    rows += [(_ROLE_LABELS.get(line.role, line.role), f"{line.place}: {line.text}") for line in failure.lines]
    terminal.fields([(label, printable(text)) for label, text in rows])
