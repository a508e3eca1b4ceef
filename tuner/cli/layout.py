"""Lays out prose, labelled values and tables as lines of a given width.

Lines break only at spaces, and never within a shape, a quantity, an interval or quoted code. Nothing is cut
off: a piece that is wider than the terminal gets a line of its own. No line ends in a blank.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass

INDENT = "  "
GAP = "  "
MIN_TEXT_WIDTH = 24
"""Text that would have less room than this beside other cells goes below them."""

_NUMBER = r"\d[\d,.]*"
_UNITS = "us|ms|s|W|J|mJ|GiB|GB|bytes"
_KEPT_WHOLE = (
    r"`[^`]*`",
    r"\[[^\[\]]*\]",
    r"pip install .*",
    r"--[a-z][a-z0-9-]* [A-Z0-9][^\s`]*",
    rf"{_NUMBER} <= \S+ <= {_NUMBER}",
    rf"\S+ % {_NUMBER} [=!]= 0",
    rf"{_NUMBER}(?: (?:{_UNITS})\b)?(?: (?:to|->) {_NUMBER}(?: (?:{_UNITS})\b)?)?",
    rf"\w+ {_NUMBER} -> {_NUMBER}",
    rf"\w+ = {_NUMBER}",
    r" -> ",
)
"""Patterns whose spaces are no place for a break."""
_WORD = re.compile(rf"(?:{'|'.join(_KEPT_WHOLE)}|\S)+")
_FIGURE = re.compile(rf"-|-?{_NUMBER}(?:x|%| (?:{_UNITS})| to {_NUMBER})?")
"""A cell such as `1,024`, `2.01x`, `12.3 us` or `1.2 to 3.4`. A column of them is aligned on the right."""


def wrapped(text: str, width: int, lead: str = "", hanging: str | None = None) -> list[str]:
    """Break one line of text to fit. `lead` starts the first line, and `hanging` or blanks the others."""
    if len(lead + text) <= width:
        return [(lead + text).rstrip()]
    hanging = " " * len(lead) if hanging is None else hanging
    lines = [lead]
    end = 0
    for word in _WORD.finditer(text):
        with_gap = text[end : word.end()]
        if not end or len(lines[-1] + with_gap) <= width:
            lines[-1] += with_gap
        else:
            lines.append(hanging + word[0])
        end = word.end()
    return [line.rstrip() for line in lines]


def prose_lines(text: str, width: int) -> list[str]:
    """Break each line of a text to fit. An indented line goes on a little further in."""
    lines = []
    for line in text.split("\n"):
        content = line.lstrip(" ")
        indent = line.removesuffix(content)
        lines += wrapped(content, width, lead=indent, hanging=indent + INDENT if indent else "")
    return lines


def field_lines(rows: Sequence[Sequence[str]], width: int) -> list[str]:
    """Lay out rows with no headers, such as a label and its value.

    The last cell of a row is text, which takes the rest of the line. The cells before it are aligned.
    """
    labels = [row[:-1] for row in rows]
    columns = [
        [cells[index] for cells in labels if index < len(cells)]
        for index in range(max(map(len, labels), default=0))
    ]
    shapes = [_ColumnShape.of(cells) for cells in columns]
    lines = []
    for *cells, text in rows:
        lead = _aligned(cells, shapes) + GAP if cells else INDENT
        if _fits_beside(lead, text, width):
            lines += wrapped(text, width, lead)
        else:
            lines += [lead.rstrip(), *wrapped(text, width, INDENT * 2)]
    return lines


class Table:
    """Rows of cells under headers.

    `text` is the header of a last column of longer text, which may wrap or go below its row. A column that
    `once` names is said once, below the table, if all its cells are the same. An empty column is left out.
    """

    def __init__(self, *headers: str, text: str | None = None, once: Sequence[str] = ()) -> None:
        self._headers = [*headers] if text is None else [*headers, text]
        self._text_index = None if text is None else len(headers)
        self._once = once
        self._rows: list[list[str]] = []

    def add_row(self, *cells: str) -> None:
        """Add a row. Any cells that it lacks are empty."""
        self._rows.append([*cells, *[""] * (len(self._headers) - len(cells))])

    def lines(self, width: int) -> list[str]:
        """Return the line of headers, and then the rows. Columns that do not fit go below each row."""
        columns = []
        text = None
        footer = []
        for index, header in enumerate(self._headers):
            column = _Column(header, [row[index] for row in self._rows])
            if not any(column.cells):
                continue
            if header in self._once and len(set(column.cells)) == 1:
                footer += wrapped(column.cells[0], width, f"{INDENT}{header}: ")
            elif index == self._text_index:
                text = column
            else:
                columns.append(column)
        return [*_grid_lines(columns, text, width), *footer] if columns else footer


@dataclass(frozen=True)
class _Column:
    header: str
    cells: Sequence[str]


@dataclass(frozen=True)
class _ColumnShape:
    width: int
    has_figures: bool

    @staticmethod
    def of(cells: Sequence[str], header: str = "") -> "_ColumnShape":
        has_figures = all(_FIGURE.fullmatch(cell) for cell in cells if cell)
        return _ColumnShape(width=max(map(len, [header, *cells])), has_figures=has_figures)


def _aligned(cells: Sequence[str], shapes: Sequence[_ColumnShape]) -> str:
    padded = [
        cell.rjust(shape.width) if shape.has_figures else cell.ljust(shape.width)
        for cell, shape in zip(cells, shapes, strict=False)
    ]
    return INDENT + GAP.join(padded)


def _fits_beside(lead: str, text: str, width: int) -> bool:
    room = width - len(lead)
    longest_word = max(map(len, _WORD.findall(text)), default=0)
    return not text or len(text) <= room or room >= max(MIN_TEXT_WIDTH, longest_word)


def _fitted_shapes(columns: Sequence[_Column], width: int) -> list[_ColumnShape]:
    """Return the shapes of as many leading columns as fit. The first is narrowed before any is given up."""
    first, *others = columns
    shapes = [_ColumnShape.of(column.cells, column.header) for column in others]
    while True:
        room = width - len(INDENT) - sum(len(GAP) + shape.width for shape in shapes)
        fitting = [cell for cell in first.cells if len(cell) <= room]
        holds_a_name = room >= MIN_TEXT_WIDTH // 2 or len(fitting) == len(first.cells)
        if not shapes or (holds_a_name and room >= len(first.header)):
            first_width = max(map(len, [first.header, *fitting]))
            return [_ColumnShape(first_width, _ColumnShape.of(first.cells).has_figures), *shapes]
        shapes.pop()


def _grid_lines(columns: Sequence[_Column], text: _Column | None, width: int) -> list[str]:
    shapes = _fitted_shapes(columns, width)
    in_grid = columns[: len(shapes)]
    below = columns[len(shapes) :]
    header = _aligned([column.header for column in in_grid], shapes)
    is_text_beside = bool(text and not below and _is_best_beside(text, header + GAP, width))
    lines = [header + GAP + text.header if text and is_text_beside else header]
    for index in range(len(columns[0].cells)):
        cells = [column.cells[index] for column in in_grid]
        if len(cells[0]) > shapes[0].width:
            lines += wrapped(cells[0], width, INDENT, hanging=INDENT * 2)
            cells[0] = ""
        row = _aligned(cells, shapes)
        remarks = [f"{column.header}: {column.cells[index]}" for column in below if column.cells[index]]
        if text and is_text_beside:
            lines += wrapped(text.cells[index], width, row + GAP)
        elif row.strip():
            lines.append(row)
        if remarks:
            lines += wrapped("; ".join(remarks), width, INDENT * 3)
        if text and text.cells[index] and not is_text_beside:
            lines += wrapped(text.cells[index], width, INDENT * 3)
    return [line.rstrip() for line in lines]


def _is_best_beside(text: _Column, lead: str, width: int) -> bool:
    """Return whether a column of text takes fewer lines beside its rows than below them."""
    if not all(_fits_beside(lead, cell, width) for cell in text.cells) or len(lead + text.header) > width:
        return False
    lines_beside = sum(len(wrapped(cell, width, lead)) for cell in text.cells if cell)
    lines_below = sum(1 + len(wrapped(cell, width, INDENT * 3)) for cell in text.cells if cell)
    return lines_beside < lines_below
