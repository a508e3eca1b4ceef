"""Prints the verdict of `tuner check` for people."""

from collections.abc import Sequence

from rich.console import Console

from collectors.io.printable import printable
from collectors.records.outcomes import Status
from tuner.commands.check.verdict import Failure, Verdict
from tuner.commands.check.wording import CURE, changed_first, comparison_cells, failures_by_cause, headline


def show_verdict(verdict: Verdict, console: Console) -> None:
    """Print how many configurations fit on each GPU, the launches that changed, and each failure."""
    for answer in verdict.answers:
        statuses = [prediction.status for kernel in answer.kernels for prediction in kernel.candidates]
        fitting = statuses.count(Status.OK)
        console.print(f"{answer.gpu}: {fitting} of {len(statuses)} configurations compile and fit.")
    for note in verdict.notes:
        console.print(printable(note), style="yellow")
    if changed := changed_first(verdict.comparisons):
        console.print("\nPredicted times against the baseline, with 90% intervals", style="bold")
        for gpu, launch, times, ratio, spills in map(comparison_cells, changed):
            console.print(printable(f"  {gpu} {launch}: {times}, {ratio}, {spills} bytes spilled"))
    for failure, gpus in failures_by_cause(verdict.failures).items():
        _show_failure(failure, gpus, console)
    console.print(f"\n{headline(verdict)}", style="bold")
    if verdict.failures and verdict.comparisons:
        console.print(CURE)


def _show_failure(failure: Failure, gpus: Sequence[str], console: Console) -> None:
    subject = f": {failure.subject}" if failure.subject else ""
    console.print(printable(f"\n{failure.kind.headline} on the {', '.join(gpus)}{subject}"), style="red")
    details = [failure.detail]
    if failure.kernel and failure.test:
        details.append(f"in {failure.test}")
    if failure.changes:
        details.append(f"changed: {'; '.join(failure.changes)}")
    details += [f"{line.role:8} {line.place}: {line.text}" for line in failure.lines]
    for detail in details:
        console.print(printable(f"  {detail}"))
