"""Recognises the rows of a user's table that are not data: comments, and totals of the other rows.

A spreadsheet often ends in a total. Read as data, it would be one more huge request or configuration, so
`collectors.io.tables` refuses such a table. A *label column* is one that the caller does not read, such as an
id or a note.
"""

import re
from collections.abc import Collection, Mapping, Sequence

_COMMENT = re.compile(r"#(?!N/A|NAME\?|[A-Z/0]+!)")
"""Matches the start of a comment, but not a spreadsheet's error such as #N/A or #DIV/0!."""
_TOTAL_WORDS = ("total", "totals", "grand total", "subtotal")
_WHOLE_NUMBER = re.compile(r"\d{1,18}")


def is_comment(cells: Sequence[str], column_count: int, first_is_label: bool) -> bool:
    """Return whether a row is a comment. If the first column is a label column, `#1,gemm,...` is data."""
    first_cell = cells[0]
    if not _COMMENT.match(first_cell):
        return False
    if not first_is_label:
        return True
    is_row_number = re.fullmatch(r"#\d+", first_cell)
    is_name_in_full_row = re.match(r"#\w", first_cell) and len(cells) == column_count > 1
    return not (is_row_number or is_name_in_full_row)


def summary_label(cells: Sequence[str], label_positions: Sequence[int], is_last_row: bool) -> str | None:
    """Return the cell that marks a row as a summary of other rows, or None.

    A word such as `total` counts in the first cell and in any label column. `average` counts only in the
    first cell. `sum` and `mean` may be an operator's name, so they count only at the start of the last row.
    """
    first_cell_words = [*_TOTAL_WORDS, "average"]
    if is_last_row:
        first_cell_words += ["sum", "mean"]
    for position in (0, *label_positions):
        words = first_cell_words if position == 0 else _TOTAL_WORDS
        if position < len(cells) and cells[position].lower().strip(" :") in words:
            return cells[position]
    return None


def ends_in_unlabelled_sum(rows: Sequence[Mapping[str, str]], read_columns: Collection[str]) -> bool:
    """Return whether the last row lacks a label that all the other rows have, and holds only their sums.

    Each row maps a column's name to its cell. Columns with a gap above the last row are ignored.
    """
    *rows_above, last_row = rows
    if len(rows_above) < 2:
        return False
    gapless_columns = [column for column in last_row if _has_no_gap(rows_above, column)]
    lacks_label = any(not last_row[column] and column not in read_columns for column in gapless_columns)
    filled_columns = [column for column in gapless_columns if last_row[column]]
    if not lacks_label or not filled_columns:
        return False
    return all(_ends_in_sum(rows, column) for column in filled_columns)


def _has_no_gap(rows: Sequence[Mapping[str, str]], column: str) -> bool:
    return all(row[column] for row in rows)


def _ends_in_sum(rows: Sequence[Mapping[str, str]], column: str) -> bool:
    """Return whether a column holds whole numbers, of which the last is the sum of the others."""
    cells = [row[column] for row in rows]
    if not all(map(_WHOLE_NUMBER.fullmatch, cells)):
        return False
    *terms, last = map(int, cells)
    return sum(terms) == last
