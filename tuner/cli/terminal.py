"""The one place where text for people is printed. `layout.py` decides where its lines break."""

from collections.abc import Iterable, Sequence

from rich.console import Console

from tuner.cli.layout import INDENT, Table, field_lines, prose_lines, wrapped


class Terminal:
    """Standard output or standard error. Its width is `COLUMNS`, or the terminal's, or else 80."""

    def __init__(self, to_stderr: bool) -> None:
        self.console = Console(stderr=to_stderr, markup=False, highlight=False, emoji=False, soft_wrap=True)
        self._has_printed = False

    def print(self, text: str, style: str | None = None) -> None:
        """Print prose, broken at spaces to fit."""
        self._write(prose_lines(text, self.console.width), style)

    def paragraph(self, text: str, style: str | None = None) -> None:
        """Print prose after a blank line."""
        self._leave_a_line()
        self.print(text, style)

    def heading(self, title: str, style: str = "bold") -> None:
        """Print the title of what follows, after a blank line."""
        self._leave_a_line()
        self._write(wrapped(title, self.console.width, hanging=INDENT * 2), style)

    def code(self, line: str) -> None:
        """Print a command or code to copy. It stays on one line, however long."""
        self._write([INDENT + line], "green")

    def fields(self, rows: Sequence[Sequence[str]]) -> None:
        """Print rows of labels, each with a last cell of text."""
        self._write(field_lines(rows, self.console.width))

    def table(self, title: str, table: Table, notes: Iterable[str] = ()) -> None:
        """Print a title, a table, and each distinct note below."""
        self.heading(title)
        lines = table.lines(self.console.width)
        self._write(lines[:1], "dim")
        self._write(lines[1:])
        self.notes(notes)

    def notes(self, notes: Iterable[str]) -> None:
        """Print each distinct note."""
        for note in dict.fromkeys(notes):
            self.print(note)

    def _leave_a_line(self) -> None:
        if self._has_printed:
            self.console.print()

    def _write(self, lines: Sequence[str], style: str | None = None) -> None:
        if lines:
            self.console.print("\n".join(lines), style=style)
            self._has_printed = True
