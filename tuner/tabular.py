"""Lets a result of the Python API show itself as a table: as text under `print`, and as HTML in Jupyter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape

_COLUMN_GAP = "  "


@dataclass(frozen=True)
class Table:
    """The content of a table, apart from its layout."""

    title: str
    rows: Sequence[Mapping[str, str]]
    """Each row's cells by their headers. All rows have the same headers, in the same order."""
    notes: Sequence[str] = ()
    """Lines to show below the table. A repeated one is shown once."""


class Tabular:
    """A base class for results. A subclass supplies `_table`, and gains both ways to be shown."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __str__(self) -> str:
        return _as_text(self._table())

    def _repr_html_(self) -> str:
        """Return the HTML that Jupyter shows for the result."""
        return _as_html(self._table())


def _as_text(table: Table) -> str:
    cell_rows = [list(row.values()) for row in table.rows]
    if table.rows:
        headers = list(table.rows[0])
        cell_rows.insert(0, headers)
    widths = [max(map(len, column)) for column in zip(*cell_rows, strict=True)]
    lines = [table.title]
    for cells in cell_rows:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append(_COLUMN_GAP.join(padded).rstrip())
    lines.extend(dict.fromkeys(table.notes))
    return "\n".join(lines)


def _as_html(table: Table) -> str:
    head = _html_row("th", list(table.rows[0])) if table.rows else ""
    body = "".join(_html_row("td", list(row.values())) for row in table.rows)
    notes = "".join(f"<p>{escape(note)}</p>" for note in dict.fromkeys(table.notes))
    return f"<p><b>{escape(table.title)}</b></p><table><thead>{head}<tbody>{body}</table>{notes}"


def _html_row(cell_tag: str, cells: Sequence[str]) -> str:
    html_cells = [f'<{cell_tag} style="text-align: left">{escape(cell)}</{cell_tag}>' for cell in cells]
    return "<tr>" + "".join(html_cells)
