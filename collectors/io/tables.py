"""The one reader of users' tables. It takes CSV as spreadsheets and people really write it.

Tables of recorded times, of candidates, of requests and of prices all pass through `read_table`, which:

1. finds the header and the separator, below any title, by looking for the names that the caller expects;
2. splits the lines into cells (`collectors.io.csv_records`);
3. skips blank rows, comments and repeated headers, and refuses totals (`collectors.io.summary_rows`).

The cells stay text until the caller asks `UserTable` for a number. A *mark* is a point or a comma, and either
may stand for decimals or for thousands. Where the table does not show which, the cell is refused and never
guessed at. Every error is an InputError that names the file and, if it can, the line.
"""

import math
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from collectors.errors import InputError
from collectors.io.csv_records import CsvRecord, has_number, read_records, refuse_joined_rows
from collectors.io.numbers import decimal_marks, doubtful_mark, parse_number
from collectors.io.summary_rows import ends_in_unlabelled_sum, is_comment, summary_label
from collectors.io.text import read_text
from collectors.records.config import Setting

MAX_BYTES = 32 * 2**20
MAX_TITLE_LINES = 20
"""The header must be among this many lines at the top of the file."""
UNMISTAKABLE = "written another way, as its mark could be for decimals or thousands: 1250, or 1.2500"
"""What an error message says that a number such as `1,250` must be."""

_SEPARATORS = ",;\t|"
_DECIMAL_MARK_OF_SEPARATOR = {",": ".", ";": ","}
_BLANKS = ("", "-", "na", "n/a", "nan", "null", "none", "#n/a")
_FLAGS = {"true": True, "1": True, "false": False, "0": False}
_PLAIN_OR_GROUPED_DIGITS = re.compile(r"\d{1,18}|[1-9]\d{0,2}([.,]\d{3}){1,5}", re.ASCII)
_THREE_ZERO_DECIMALS = re.compile(r"\d+[.,]000")
_MAX_QUOTED_CHARACTERS = 40


@dataclass(frozen=True)
class TableRow:
    """A row of data, with its place in the file."""

    path: str
    line: int
    cells: dict[str, str]
    """The text under each column's name."""

    @property
    def where(self) -> str:
        """The file and the line, as an error message starts."""
        return f"{self.path}, line {self.line}"

    def is_blank(self, column: str) -> bool:
        """Return whether a cell is empty, or holds a placeholder such as `n/a`."""
        return self.cells[column].lower() in _BLANKS

    def refuse(self, column: str, expected: str) -> InputError:
        """Return the error to raise for a cell that is not what was `expected`, such as "a number"."""
        text = self.cells[column][:_MAX_QUOTED_CHARACTERS]
        return InputError(f"{self.where}: {column} is {text!r}, but must be {expected}.")


@dataclass(frozen=True)
class UserTable:
    """A table's rows, with methods that read a cell in the light of the other cells of its column."""

    columns: tuple[str, ...]
    rows: tuple[TableRow, ...]
    separator: str = ""
    _marks: dict[str, set[str]] = field(default_factory=dict, init=False, repr=False, compare=False)
    """The results of `marks_shown` so far."""

    def setting(self, row: TableRow, column: str, like: Setting) -> Setting:
        """Read a cell as the same type of value as `like`: a word, a flag, a whole number or a float."""
        if isinstance(like, str):
            return row.cells[column]
        if isinstance(like, bool):
            flag = parse_flag(row.cells[column])
            if flag is None:
                raise row.refuse(column, "True or False")
            return flag
        if isinstance(like, int):
            return self.count(row, column)
        return self.number(row, column)

    def number(self, row: TableRow, column: str) -> float:
        """Read a cell as a finite number."""
        text = row.cells[column]
        mark = doubtful_mark(text)
        decimal_mark = self._resolve_doubt(column, mark) if mark else "."
        if not decimal_mark:
            raise row.refuse(column, UNMISTAKABLE)
        value = parse_number(text, decimal_mark)
        if not math.isfinite(value):
            raise row.refuse(column, "a number")
        return value

    def count(self, row: TableRow, column: str) -> int:
        """Read a cell as a whole number.

        A whole number has no decimals, so a mark before each three digits groups thousands. The exception is
        a column in which every cell is written like `3.000`, since that may be a 3 with three decimals.
        """
        text = row.cells[column]
        if _PLAIN_OR_GROUPED_DIGITS.fullmatch(text):
            if text.isdigit() or column not in self._columns_of_zero_decimals:
                return int(text.replace(",", "").replace(".", ""))
            if not self.marks_shown(column):
                raise row.refuse(column, UNMISTAKABLE)
        value = self.number(row, column)
        if not value.is_integer():
            raise row.refuse(column, "a whole number")
        return int(value)

    def marks_shown(self, column: str) -> set[str]:
        """Return the decimal marks that a column's own cells show beyond doubt, as `0,85` shows a comma."""
        if column not in self._marks:
            self._marks[column] = decimal_marks(self.texts_beside(column))
        return self._marks[column]

    def texts_beside(self, column: str) -> list[str]:
        """Return the cells from which to learn how a column writes numbers. A subclass may choose others."""
        return [row.cells[column] for row in self.rows]

    def _resolve_doubt(self, column: str, mark: str) -> str | None:
        """Return the decimal mark by which to read a number such as `1,250`, or None if that is a guess.

        `mark` is the one in that number. Only the column's own cells can show that it groups thousands. The
        separator can show that it marks decimals. Another column can only raise a doubt.
        """
        if shown := self.marks_shown(column):
            return min(shown) if len(shown) == 1 else None
        if self.separator in _DECIMAL_MARK_OF_SEPARATOR:
            return mark if mark == _DECIMAL_MARK_OF_SEPARATOR[self.separator] else None
        has_decimal_commas = any("," in self.marks_shown(other_column) for other_column in self.columns)
        return mark if mark == "." and not has_decimal_commas else None

    @cached_property
    def _columns_of_zero_decimals(self) -> set[str]:
        """The columns in which every cell that is not blank is written like `3.000` or `3,000`."""
        columns = set()
        for column in self.columns:
            texts = (row.cells[column] for row in self.rows if not row.is_blank(column))
            if all(map(_THREE_ZERO_DECIMALS.fullmatch, texts)):
                columns.add(column)
        return columns


def parse_flag(text: str) -> bool | None:
    """Read `true`, `false`, `1` or `0` in any letter case. Return None for any other text."""
    return _FLAGS.get(text.strip().lower())


def fold_name(name: str) -> str:
    """Spell a column's name in one standard way, so that `Time (us)` becomes `time_us`."""
    name = name.strip().strip('"').strip().rstrip(")]").lower()
    return re.sub(r"[\s_(\[-]+", "_", name)


def check_table(path: str | Path, max_rows: float) -> list[str]:
    """Return a table's lines, or raise InputError if the file is missing or too large.

    This needs no names of columns, so a command can refuse a bad file before it runs the user's script.
    """
    lines = read_text(Path(path), "table", MAX_BYTES).splitlines()
    filled_lines = [line for line in lines if line.strip(f'{_SEPARATORS} "')]
    if len(filled_lines) > max_rows and _estimate_row_count(filled_lines) > max_rows:
        raise _too_many_rows(path, max_rows)
    return lines


def read_table(
    path: str | Path,
    known: Collection[str],
    max_rows: float = math.inf,
    other_names: Mapping[str, str] | None = None,
) -> UserTable:
    """Read a table whose header has at least one of the `known` names, however that is spelled.

    Those columns are renamed to the spelling in `known`. `other_names` maps a folded synonym to a known name,
    and applies unless the table has that name too. Columns that are unnamed or start with `_` are dropped.
    """
    lines = check_table(path, max_rows)
    spellings = dict(other_names or {})
    spellings.update({fold_name(name): name for name in known})
    header_index, separator = _find_header(path, lines, spellings, known)
    records = read_records(path, lines, header_index, separator)

    header = _respell_header(records[0].cells, spellings, known)
    columns = tuple(name for name in header if name and not name.startswith("_"))
    for name in columns:
        if columns.count(name) > 1:
            raise InputError(f"{path} has two columns named {name}. Remove one.")
    refuse_joined_rows(path, lines, records, separator)

    rows = []
    for record in _data_records(path, records, header, known, separator):
        padded_cells = dict(zip(header, record.cells + [""] * len(header), strict=False))
        cells = {name: padded_cells[name] for name in columns}
        rows.append(TableRow(path=str(path), line=record.last_line, cells=cells))
    if not rows:
        raise InputError(f"{path} has a header but no rows.")
    if len(rows) > max_rows:
        raise _too_many_rows(path, max_rows)
    if ends_in_unlabelled_sum([row.cells for row in rows], known):
        raise InputError(f"{rows[-1].where}: this row has no label, and sums the rows above it. Remove it.")
    return UserTable(columns=columns, rows=tuple(rows), separator=separator)


def _estimate_row_count(filled_lines: Sequence[str]) -> int:
    """Count the rows before the header is known. A line that may be a title counts if it has a number."""
    top_lines = filled_lines[:MAX_TITLE_LINES]
    lower_lines = filled_lines[MAX_TITLE_LINES:]
    top_rows = sum(has_number(re.split(f"[{_SEPARATORS}]", line)) for line in top_lines)
    lower_rows = sum(not line.startswith("#") for line in lower_lines)
    return top_rows + lower_rows


def _find_header(
    path: str | Path, lines: Sequence[str], spellings: Mapping[str, str], known: Collection[str]
) -> tuple[int, str]:
    """Return the index of a line and a separator: the first pair that gives the most recognised names."""
    best = None
    most_names = 0
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        for separator in _SEPARATORS:
            name_count = sum(fold_name(cell) in spellings for cell in line.split(separator))
            if name_count > most_names:
                best = (index, separator)
                most_names = name_count
    if best is None:
        where = f" in its first {MAX_TITLE_LINES} lines" if len(lines) > MAX_TITLE_LINES else ""
        raise InputError(f"{path} has no header row{where}. It must name columns such as {', '.join(known)}.")
    return best


def _respell_header(names: Sequence[str], spellings: Mapping[str, str], known: Collection[str]) -> list[str]:
    """Return the header's names as the caller spells them. `spellings` maps a folded name to a known one."""
    folded_names = {fold_name(name) for name in names}
    header = []
    for name in names:
        known_name = spellings.get(fold_name(name))
        if known_name is None or name in known or name.startswith("_"):
            header.append(name)
            continue
        is_synonym = fold_name(name) != fold_name(known_name)
        header.append(name if is_synonym and known_name in folded_names else known_name)
    return header


def _data_records(
    path: str | Path,
    records: Sequence[CsvRecord],
    header: Sequence[str],
    known: Collection[str],
    separator: str,
) -> list[CsvRecord]:
    """Return the records that hold data. Raises InputError for a total, or for a row with too many cells."""
    header_record, *body = records
    filled_records = [record for record in body if any(record.cells)]
    label_positions = [position for position, name in enumerate(header) if name not in known]
    data_records = []
    for record in filled_records:
        cells = record.cells
        if cells == header_record.cells or is_comment(
            cells, len(header), first_is_label=0 in label_positions
        ):
            continue
        if label := summary_label(cells, label_positions, is_last_row=record is filled_records[-1]):
            raise InputError(
                f"{path}, line {record.last_line}: {label!r} marks a summary of other rows. Remove that row."
            )
        if any(cells[len(header) :]):
            raise InputError(
                f"{path}, line {record.last_line}: {len(cells)} cells under {len(header)} column names. "
                f"Put quotes round any cell that holds {separator!r}."
            )
        data_records.append(record)
    return data_records


def _too_many_rows(path: str | Path, max_rows: float) -> InputError:
    return InputError(f"{path} has more than the limit of {max_rows:,} rows. Split it.")
