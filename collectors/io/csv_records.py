"""Splits the lines of a CSV table into cells, and refuses quotes that would silently swallow rows.

A *record* is one row as CSV defines it. It spans several lines if a quoted cell holds line breaks. A stray
quote has the same effect, and Python's `csv` module does not complain, so rows would be lost.
`collectors.io.tables` finds the header and the separator, and then calls this module.
"""

import contextlib
import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

from collectors.errors import InputError

_NUMBER = re.compile(r'[\s"]*\d[\d.,]*[\s"]*')


@dataclass(frozen=True)
class CsvRecord:
    """The cells of one record, with no spaces around them."""

    last_line: int
    """The line of the file on which the record ends, counting from 1."""
    cells: list[str]


def read_records(
    path: str | Path, lines: Sequence[str], header_index: int, separator: str
) -> list[CsvRecord]:
    """Return the records from the header on, or raise InputError. `lines` are those of the whole file."""
    text = "\n".join(lines[header_index:])
    unclosed_line = _line_of_unclosed_quote(text, separator)
    if unclosed_line is not None:
        raise InputError(
            f"{path}, line {header_index + unclosed_line}: a quote is opened and never closed. "
            "Close it, or remove it."
        )
    reader = csv.reader(io.StringIO(text), delimiter=separator, skipinitialspace=True)
    records = []
    try:
        for cells in reader:
            stripped = [cell.strip() for cell in cells]
            records.append(CsvRecord(last_line=header_index + reader.line_num, cells=stripped))
    except csv.Error as error:
        raise InputError(
            f"{path}, line {header_index + reader.line_num}: {error}. Save it as plain CSV."
        ) from None
    return records


def refuse_joined_rows(
    path: str | Path, lines: Sequence[str], records: Sequence[CsvRecord], separator: str
) -> None:
    """Raise InputError if two stray quotes have joined rows into one record. The first record is the header.

    A record of several lines is accepted, as a note with line breaks, unless two of its lines look like rows.
    """
    column_count = len(records[0].cells)
    for previous, record in pairwise(records):
        record_lines = lines[previous.last_line : record.last_line]
        if len(record_lines) > 1 and sum(_look_like_rows(record_lines, separator, column_count)) > 1:
            raise InputError(
                f"{path}, line {previous.last_line + 1}: a quote is not closed until line "
                f"{record.last_line}, so that several rows would be read as one. "
                "Close it on its own line, or remove it."
            )


def has_number(cells: Sequence[str]) -> bool:
    """Return whether any cell is a number, which tells a row of data from a line of prose."""
    return any(map(_NUMBER.fullmatch, cells))


def _look_like_rows(lines: Sequence[str], separator: str, column_count: int) -> Iterator[bool]:
    """Yield, for each line, whether it has a number and a cell for nearly every column."""
    for line in lines:
        cells = line.split(separator)
        yield len(cells) >= max(2, column_count - 1) and has_number(cells)


def _line_of_unclosed_quote(text: str, separator: str) -> int | None:
    """Return the first line of a record whose quote is never closed, counting from 1, or None.

    An empty line is added to the text. It becomes a record with no cells, unless an open quote swallows it.
    """
    added_line = text.count("\n") + 2
    reader = csv.reader(io.StringIO(f"{text}\n\n"), delimiter=separator, skipinitialspace=True)
    first_line = 1
    with contextlib.suppress(csv.Error):  # `read_records` reports it.
        for cells in reader:
            if cells and reader.line_num == added_line:
                return first_line
            first_line = reader.line_num + 1
    return None
