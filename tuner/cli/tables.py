"""The tables in which commands print their results, and the wording that several tables share."""

from collections.abc import Sequence

from rich.console import Console
from rich.table import Table

from surrogate.model.forecast import Basis

BASIS_LABELS = {
    Basis.GPU: "trained on this GPU",
    Basis.ARCHITECTURE: "trained on its architecture",
    Basis.SPEC: "spec sheet only",
}
"""The words for a prediction's basis: how close to the GPU the measurements were that trained the model."""


def plain_table(*headers: str) -> Table:
    """Return an empty table with no borders. It has no line of headers if all of them are empty."""
    table = Table(box=None, header_style="dim", show_header=any(headers))
    for header in headers:
        table.add_column(header, overflow="fold")
    return table


def show_table(console: Console, title: str, table: Table, notes: Sequence[str] = ()) -> None:
    """Print a title, a table, and each distinct note on a line below."""
    console.print(f"\n{title}", style="bold")
    console.print(table, soft_wrap=False)
    for note in dict.fromkeys(notes):
        console.print(note)


def limits_label(meets_limits: bool, at_risk: bool) -> str:
    """Say whether a predicted latency is within the user's limits.

    A prediction is at risk if the slow end of its interval is not within them.
    """
    if at_risk:
        return "at risk"
    return "met" if meets_limits else "missed"
