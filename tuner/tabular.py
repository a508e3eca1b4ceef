"""Lets a result print as a table, in a terminal and in Jupyter."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from html import escape


@dataclass(frozen=True)
class Table:
    title: str
    rows: Sequence[Mapping[str, str]]
    """Each has the same headers."""
    notes: Sequence[str] = ()


class Tabular:
    def _table(self) -> Table:
        raise NotImplementedError

    def __str__(self) -> str:
        table = self._table()
        rows = [*map(list, table.rows[:1]), *([*row.values()] for row in table.rows)]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)
        return "\n".join([table.title, *lines, *dict.fromkeys(table.notes)])

    def _repr_html_(self) -> str:
        def line(tag: str, cells: Sequence[str]) -> str:
            return "<tr>" + "".join(
                f'<{tag} style="text-align: left">{escape(cell)}</{tag}>' for cell in cells
            )

        table = self._table()
        head = "".join(line("th", [*row]) for row in table.rows[:1])
        body = "".join(line("td", [*row.values()]) for row in table.rows)
        notes = "".join(f"<p>{escape(note)}</p>" for note in dict.fromkeys(table.notes))
        return f"<p><b>{escape(table.title)}</b></p><table><thead>{head}<tbody>{body}</table>{notes}"
