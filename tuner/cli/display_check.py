"""Prints the verdict of `tuner check` for people."""

from collections.abc import Sequence

from collectors.io.printable import printable
from collectors.records.outcomes import Status
from tuner.cli.layout import Table
from tuner.cli.terminal import Terminal
from tuner.commands.check.verdict import Failure, Verdict
from tuner.commands.check.wording import changed_first, comparison_cells, failures_by_cause, headline

_ROLE_LABELS = {"launch": "called at", "kernel": "defined at"}


def show_verdict(verdict: Verdict, terminal: Terminal) -> None:
    """Print how many configurations fit on each GPU, the launches that changed, and each failure."""
    for answer in verdict.answers:
        statuses = [prediction.status for kernel in answer.kernels for prediction in kernel.candidates]
        fitting = statuses.count(Status.OK)
        terminal.print(f"{answer.gpu}: {fitting} of {len(statuses)} configurations compile and fit.")
    for note in verdict.notes:
        terminal.print(printable(note), style="yellow")
    if changed := changed_first(verdict.comparisons):
        table = Table("launch", "GPU", "before -> now", "ratio (90% interval)", "bytes spilled")
        for gpu, launch, *figures in map(comparison_cells, changed):
            table.add_row(*map(printable, (launch, gpu, *figures)))
        terminal.table("Predicted times that differ from the baseline's", table)
    for failure, gpus in failures_by_cause(verdict.failures).items():
        _show_failure(failure, gpus, terminal)
    terminal.paragraph(headline(verdict), style="bold")


def _show_failure(failure: Failure, gpus: Sequence[str], terminal: Terminal) -> None:
    terminal.heading(printable(f"{failure.kind.headline} on the {', '.join(gpus)}:"), style="red")
    rows = []
    if failure.kernel:
        rows.append(("launch", failure.subject))
    if failure.test:
        rows.append(("test", failure.test))
    rows.append(("problem", failure.detail))
    if failure.changes:
        rows.append(("changed", "; ".join(failure.changes)))
    rows += [(_ROLE_LABELS.get(line.role, line.role), f"{line.place}: {line.text}") for line in failure.lines]
    terminal.fields([(label, printable(text)) for label, text in rows])
