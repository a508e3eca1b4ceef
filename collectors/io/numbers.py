"""Reads numbers whose point or comma may mark decimals or thousands."""

import math
import re
from collections.abc import Iterable

_EITHER = re.compile(r"[+-]?[1-9]\d{0,2}([.,])\d{3}")
_OTHER_MARK = {".": ",", ",": "."}


def doubtful_mark(text: str) -> str | None:
    """Return the mark of a number such as `1,250`, which could be read in two ways."""
    match = _EITHER.fullmatch(_compact(text))
    return match[1] if match else None


def decimal_marks(texts: Iterable[str]) -> set[str]:
    """Return the decimal marks that some cells show beyond doubt."""
    return {mark for text in texts if (mark := _decimal_mark(_compact(text)))}


def parse_number(text: str, decimal_mark: str = ".") -> float:
    """Return a cell's value, or NaN. `decimal_mark` is used only if the cell does not show its own."""
    text = _compact(text)
    mark = _decimal_mark(text) or decimal_mark
    grouping = _OTHER_MARK[mark]
    if re.fullmatch(rf"[+-]?[1-9]\d{{0,2}}([{grouping}]\d{{3}})+([{mark}]\d*)?", text):
        text = text.replace(grouping, "")
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _compact(text: str) -> str:
    """Remove the spaces and apostrophes that group thousands."""
    return re.sub(r"[\s']", "", text)


def _decimal_mark(text: str) -> str | None:
    if millions := re.fullmatch(r"[+-]?[1-9]\d{0,2}([.,])\d{3}(\1\d{3})+", text):
        return _OTHER_MARK[millions[1]]
    last_mark = re.fullmatch(r"[+-]?[\d.,]*([.,])\d+([eE][+-]?\d+)?", text)
    return last_mark[1] if last_mark and not _EITHER.fullmatch(text) else None
