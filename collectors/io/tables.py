"""The one reader of users' tables. It takes CSV as spreadsheets and people really write it."""

import contextlib
import csv
import io
import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from pathlib import Path

from collectors.errors import InputError
from collectors.io.numbers import decimal_marks, doubtful_mark, parse_number
from collectors.io.text import read_text
from collectors.records.config import Setting

MAX_BYTES = 32 * 2**20
MAX_TITLE_LINES = 20
_SEPARATORS = ",;\t|"
_DECIMAL_MARKS = {",": ".", ";": ","}
"""The decimal mark that goes with a separator."""
UNMISTAKABLE = "written another way, as its mark could be for decimals or thousands: 1250, or 1.2500"
_COMMENT = r"#(?!N/A|NAME\?|[A-Z/0]+!)"
"""Matches a comment, but not a spreadsheet's error such as #N/A."""
_BLANKS = ("", "-", "na", "n/a", "nan", "null", "none", "#n/a")
_TOTALS = ("total", "totals", "grand total", "subtotal")
_NUMBER = re.compile(r'[\s"]*\d[\d.,]*[\s"]*')


@dataclass(frozen=True)
class TableRow:
    path: str
    line: int
    cells: dict[str, str]

    @property
    def where(self) -> str:
        return f"{self.path}, line {self.line}"

    def is_blank(self, column: str) -> bool:
        return self.cells[column].lower() in _BLANKS

    def refuse(self, column: str, expected: str) -> InputError:
        return InputError(f"{self.where}: {column} is {self.cells[column][:40]!r}, but must be {expected}.")


@dataclass(frozen=True)
class UserTable:
    columns: tuple[str, ...]
    rows: tuple[TableRow, ...]
    separator: str = ""
    _marks: dict[str, set[str]] = field(default_factory=dict, init=False, repr=False, compare=False)

    def number(self, row: TableRow, column: str) -> float:
        text = row.cells[column]
        mark = doubtful_mark(text)
        decimal_mark = self._decimal_mark(column, mark) if mark else "."
        if not decimal_mark:
            raise row.refuse(column, UNMISTAKABLE)
        if not math.isfinite(value := parse_number(text, decimal_mark)):
            raise row.refuse(column, "a number")
        return value

    def marks_shown(self, column: str) -> set[str]:
        """Return the decimal marks that a column's own cells show beyond doubt."""
        if column not in self._marks:
            self._marks[column] = decimal_marks(self.texts_beside(column))
        return self._marks[column]

    def texts_beside(self, column: str) -> list[str]:
        """Return the cells that are written in the same way as those of a column."""
        return [row.cells[column] for row in self.rows]

    def _decimal_mark(self, column: str, mark: str) -> str | None:
        """Return the decimal mark by which to read a number such as `1,250`, or None if that is a guess.

        Only the column's own cells can show that `mark` groups thousands. The separator can show that it
        marks decimals. Another column can only raise a doubt.
        """
        if shown := self.marks_shown(column):
            return min(shown) if len(shown) == 1 else None
        if self.separator in _DECIMAL_MARKS:
            return mark if mark == _DECIMAL_MARKS[self.separator] else None
        has_decimal_commas = any("," in self.marks_shown(other) for other in self.columns)
        return mark if mark == "." and not has_decimal_commas else None

    def setting(self, row: TableRow, column: str, like: Setting) -> Setting:
        """Read a cell as the same kind of value as `like`."""
        if isinstance(like, str):
            return row.cells[column]
        if isinstance(like, bool):
            if (flag := parse_flag(row.cells[column])) is None:
                raise row.refuse(column, "True or False")
            return flag
        return self.count(row, column) if isinstance(like, int) else self.number(row, column)

    def count(self, row: TableRow, column: str) -> int:
        """A whole number has no decimals, so a mark before each three digits groups thousands.

        Only `3.000` might be a 3, and is so if every cell of its column is written that way.
        """
        if re.fullmatch(r"\d{1,18}|[1-9]\d{0,2}([.,]\d{3}){1,5}", text := row.cells[column], re.ASCII):
            if text.isdigit() or column not in self._padded_columns:
                return int(text.replace(",", "").replace(".", ""))
            if not self.marks_shown(column):
                raise row.refuse(column, UNMISTAKABLE)
        if not (value := self.number(row, column)).is_integer():
            raise row.refuse(column, "a whole number")
        return int(value)

    @cached_property
    def _padded_columns(self) -> set[str]:
        def padded(row: TableRow, column: str) -> bool:
            return row.is_blank(column) or bool(re.fullmatch(r"\d+[.,]000", row.cells[column]))

        return {column for column in self.columns if all(padded(row, column) for row in self.rows)}


def parse_flag(text: str) -> bool | None:
    return {"true": True, "1": True, "false": False, "0": False}.get(text.strip().lower())


def check_table(path: str | Path, max_rows: float) -> list[str]:
    """Return a table's lines. Raises InputError if the file is missing or too large."""
    lines = read_text(Path(path), "table", MAX_BYTES).splitlines()
    filled = [line for line in lines if line.strip(f'{_SEPARATORS} "')]
    if len(filled) > max_rows:
        # The header is not known yet. Of the lines that may be a title, those with a number are rows.
        top = (re.split(f"[{_SEPARATORS}]", line) for line in filled[:MAX_TITLE_LINES])
        rest = (line for line in filled[MAX_TITLE_LINES:] if not line.startswith("#"))
        if sum(map(_has_number, top)) + sum(1 for _ in rest) > max_rows:
            raise _too_long(path, max_rows)
    return lines


def read_table(
    path: str | Path,
    known: Collection[str],
    max_rows: float = math.inf,
    other_names: Mapping[str, str] | None = None,
) -> UserTable:
    """Read a table whose header has at least one of the `known` names, in any letter case.

    Those names are respelled as given, and so is each of `other_names` whose own name is not there.
    Columns that are unnamed or start with `_` are dropped.
    """
    all_lines = check_table(path, max_rows)
    spellings = {**(other_names or {}), **{fold(name): name for name in known}}
    lines = all_lines[:MAX_TITLE_LINES]

    def recognised(option: tuple[int, str]) -> int:
        return sum(fold(cell) in spellings for cell in lines[option[0]].split(option[1]))

    options = [(index, separator) for index in range(len(lines)) for separator in _SEPARATORS]
    if not options or not recognised(best := max(options, key=recognised)):
        where = f" in its first {MAX_TITLE_LINES} lines" * (len(all_lines) > MAX_TITLE_LINES)
        raise InputError(f"{path} has no header row{where}. It must name columns such as {', '.join(known)}.")
    skipped, separator = best
    body = "\n".join(all_lines[skipped:])
    reader = csv.reader(io.StringIO(body), delimiter=separator, skipinitialspace=True)
    if (opened := _unclosed_quote(body, separator)) is not None:
        raise InputError(
            f"{path}, line {skipped + opened}: a quote is opened and never closed. Close it, or remove it."
        )
    try:
        names = [cell.strip() for cell in next(reader)]
        header_line = skipped + reader.line_num
        records = [(skipped + reader.line_num, [cell.strip() for cell in cells]) for cells in reader]
    except csv.Error as error:
        raise InputError(
            f"{path}, line {skipped + reader.line_num}: {error}. Save it as plain CSV."
        ) from None
    present = set(map(fold, names))
    spellings = {
        other: name for other, name in spellings.items() if other == fold(name) or name not in present
    }
    header = [name if name in known or name[:1] == "_" else spellings.get(fold(name), name) for name in names]
    columns = tuple(name for name in header if name and not name.startswith("_"))
    if repeated := [name for name in columns if columns.count(name) > 1]:
        raise InputError(f"{path} has two columns named {repeated[0]}. Remove one.")
    for before, last in pairwise([header_line, *(line for line, _ in records)]):
        if last > before + 1 and _are_rows(all_lines[before:last], separator, len(header)):
            raise InputError(
                f"{path}, line {before + 1}: a quote is not closed until line {last}, so that several rows "
                "would be read as one. Close it on its own line, or remove it."
            )
    labels = [place for place, name in enumerate(header) if name not in known]
    rows = []
    for line, cells in records:
        if not any(cells) or cells == names or _is_comment(cells, len(header), labelled=0 in labels):
            continue
        if total := _summary_label(cells, labels, records):
            raise InputError(
                f"{path}, line {line}: {total!r} marks a summary of other rows. Remove that row."
            )
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {line}: {len(cells)} cells under {len(header)} column names. "
                f"Put quotes round any cell that holds {separator!r}."
            )
        padded = dict(zip(header, cells + [""] * len(header), strict=False))
        rows.append(TableRow(str(path), line, {name: padded[name] for name in columns}))
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    if len(rows) > max_rows:
        raise _too_long(path, max_rows)
    if _is_unlabelled_sum(rows, known):
        raise InputError(f"{rows[-1].where}: this row has no label, and sums the rows above it. Remove it.")
    return UserTable(columns, tuple(rows), separator)


def _has_number(cells: Sequence[str]) -> bool:
    return any(map(_NUMBER.fullmatch, cells))


def _are_rows(lines: Sequence[str], separator: str, width: int) -> bool:
    """Whether the lines of one record are several rows that stray quotes have joined."""
    split = (line.split(separator) for line in lines)
    return sum(len(cells) >= max(2, width - 1) and _has_number(cells) for cells in split) > 1


def _unclosed_quote(body: str, separator: str) -> int | None:
    """The line on which a record starts that swallows the end of the file."""
    reader, start = csv.reader(io.StringIO(f"{body}\n\n"), delimiter=separator, skipinitialspace=True), 1
    with contextlib.suppress(csv.Error):
        for cells in reader:
            if cells and reader.line_num == body.count("\n") + 2:
                return start
            start = reader.line_num + 1
    return None


def _summary_label(
    cells: Sequence[str], labels: Sequence[int], records: Sequence[tuple[int, list[str]]]
) -> str | None:
    """The cell that marks a row as a summary. `labels` are the places of the columns that are not read.

    `sum` and `mean` may be an operator's name, so they count only at the start of the last row.
    """
    last = next(others for _, others in reversed(records) if any(others))
    first_words = (*_TOTALS, "average", *(("sum", "mean") if cells is last else ()))
    for place in (0, *labels):
        if place < len(cells) and cells[place].lower().strip(" :") in (_TOTALS if place else first_words):
            return cells[place]
    return None


def _is_unlabelled_sum(rows: Sequence[TableRow], known: Collection[str]) -> bool:
    """Whether the last row lacks a label that all others have, and holds only their sums."""
    *others, last = rows
    full = [name for name in last.cells if len(others) > 1 and all(row.cells[name] for row in others)]
    given = [name for name in full if last.cells[name]]

    def is_sum(name: str) -> bool:
        texts = [row.cells[name] for row in rows]
        if not all(re.fullmatch(r"\d{1,18}", text) for text in texts):
            return False
        return sum(map(int, texts[:-1])) == int(texts[-1])

    unlabelled = any(name not in given and name not in known for name in full)
    return unlabelled and bool(given) and all(map(is_sum, given))


def _is_comment(cells: Sequence[str], width: int, labelled: bool) -> bool:
    """If the first column holds labels, a row such as `#1,gemm,...` is data."""
    named = re.fullmatch(r"#\d+", cells[0]) or (re.match(r"#\w", cells[0]) and len(cells) == width > 1)
    return bool(re.match(_COMMENT, cells[0]) and not (labelled and named))


def _too_long(path: str | Path, max_rows: float) -> InputError:
    return InputError(f"{path} has more than the limit of {max_rows:,} rows. Split it.")


def fold(name: str) -> str:
    """Spell a column's name in one way, so that `Time (us)` is `time_us`."""
    name = name.strip().strip('"').strip().rstrip(")]").lower()
    return re.sub(r"[\s_(\[-]+", "_", name)
