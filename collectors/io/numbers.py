"""Reads the numbers in users' tables, where a point or a comma may mark either decimals or thousands.

A *mark* is a point or a comma. Most numbers show which mark is the decimal one: `0,85`, `1.250,5` and
`1,250,000` can each be read in one way only. A number such as `1,250` is *doubtful*, and the caller must say
how to read it. `collectors.io.tables` decides that from the other cells of the column.
"""

import math
import re
from collections.abc import Iterable

_OTHER_MARK = {".": ",", ",": "."}
# Each of these patterns has a mark as its first group.
_DOUBTFUL = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_SEVERAL_GROUPS_OF_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})+")
_DIGITS_AFTER_LAST_MARK = re.compile(r"[+-]?[\d.,]*([.,])\d+([eE][+-]?\d+)?")


def doubtful_mark(text: str) -> str | None:
    """Return the mark of a number such as `1,250`, which could be read in two ways. Otherwise None."""
    doubtful = _DOUBTFUL.fullmatch(_compact(text))
    return doubtful[1] if doubtful else None


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the decimal marks that any of the texts show beyond doubt."""
    marks = (_shown_decimal_mark(_compact(text)) for text in texts)
    return {mark for mark in marks if mark}


def parse_number(text: str, decimal_mark: str = ".") -> float:
    """Return a number's value, or NaN. `decimal_mark` is used only if the text does not show its own."""
    text = _compact(text)
    decimal_mark = _shown_decimal_mark(text) or decimal_mark
    thousands_mark = _OTHER_MARK[decimal_mark]
    grouped_in_thousands = rf"[+-]?[1-9]\d{{0,2}}([{thousands_mark}]\d{{3}})+([{decimal_mark}]\d*)?"
    if re.fullmatch(grouped_in_thousands, text):
        text = text.replace(thousands_mark, "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _compact(text: str) -> str:
    """Remove the spaces and apostrophes that group thousands."""
    return re.sub(r"[\s']", "", text)


def _shown_decimal_mark(text: str) -> str | None:
    """Return the decimal mark that one number shows, or None if it has no mark or is doubtful."""
    if grouped := _SEVERAL_GROUPS_OF_THOUSANDS.fullmatch(text):
        return _OTHER_MARK[grouped[1]]
    with_decimals = _DIGITS_AFTER_LAST_MARK.fullmatch(text)
    if with_decimals and not _DOUBTFUL.fullmatch(text):
        return with_decimals[1]
    return None
