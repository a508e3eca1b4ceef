"""Finds the column that makes a table of requests a trace, and reads it as seconds."""

import re
from datetime import UTC, datetime
from itertools import pairwise

from collectors.errors import InputError
from collectors.io.numbers import parse_number
from collectors.io.tables import UserTable, fold

SECONDS_IN_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "usec", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
}
UNIX_TIMES_S = (1e9, 4e9)
"""The years 2001 to 2096. A timestamp falls in this range in only one unit."""
_NAME = re.compile(
    r"(?:request_)?(?:arriv(?:al|ed|e)|time_?stamp)(?:_?(?:time|at|timestamp))?"
    rf"(?:_?(?:in_)?({'|'.join(SECONDS_IN_UNIT)}))?"
)
_VIDURS_NAME = "arrived_at"
_TIME_WORD = re.compile(r"time|date|start|sent|submit|offset|_at$|^ts?(_|$)")
_CURE = "Name it arrival_s or arrival_ms, or start its name with _ to leave it out."


def arrivals_s(table: UserTable) -> list[float] | None:
    """Return each row's arrival, or None if the table is no trace. Raises InputError if that is unclear."""
    filled = [name for name in table.columns if not all(row.is_blank(name) for row in table.rows)]
    named = [name for name in filled if _NAME.fullmatch(fold(name))]
    path = table.rows[0].path
    if "arrival_s" in named:
        return _seconds(table, "arrival_s")
    if len(named) > 1:
        raise InputError(f"{path} has arrival times in both {named[0]} and {named[1]}. Remove one.")
    if named:
        return _seconds(table, named[0])
    for name in filled:
        if _may_hold_arrivals(table, name):
            raise InputError(
                f"{path}: the column {name} may hold the times at which requests arrive. {_CURE}"
            )
    return None


def _seconds(table: UserTable, column: str) -> list[float]:
    if _moment(table.rows[0].cells[column]):
        return _since_first_moment(table, column)
    values = [table.number(row, column) for row in table.rows]
    unit_s = _named_unit_s(column) or _unix_unit_s(min(values))
    if not unit_s:
        raise InputError(f"{table.rows[0].path}: the column {column} does not give its unit. {_CURE}")
    return [value * unit_s for value in values]


def _named_unit_s(column: str) -> float | None:
    match = _NAME.fullmatch(fold(column))
    if match and match[1]:
        return SECONDS_IN_UNIT[match[1]]
    return 1.0 if fold(column) == _VIDURS_NAME else None


def _unix_unit_s(timestamp: float) -> float | None:
    earliest_s, latest_s = UNIX_TIMES_S
    units_s = (1.0, 1e-3, 1e-6, 1e-9)
    return next((unit_s for unit_s in units_s if earliest_s <= timestamp * unit_s <= latest_s), None)


def _since_first_moment(table: UserTable, column: str) -> list[float]:
    moments = []
    for row in table.rows:
        if not (moment := _moment(row.cells[column])):
            raise row.refuse(column, "a date and time such as 2026-03-01 12:00:00.250")
        moments.append(moment)
    first = min(moments)
    return [(moment - first).total_seconds() for moment in moments]


def _moment(text: str) -> datetime | None:
    """Parse an ISO 8601 date and time. One with no zone is taken as UTC."""
    try:
        moment = datetime.fromisoformat(text) if ":" in text else None
    except ValueError:
        return None
    return moment and moment.replace(tzinfo=moment.tzinfo or UTC)


def _may_hold_arrivals(table: UserTable, column: str) -> bool:
    """Return whether a column's name speaks of arrivals, or speaks of time while its values only rise."""
    if "arriv" in fold(column) or "stamp" in fold(column):
        return True
    if not _TIME_WORD.search(fold(column)):
        return False
    texts = [row.cells[column] for row in table.rows]
    if all(":" in text for text in texts):
        return len(set(texts)) > 1
    values = list(map(parse_number, texts))
    return values[0] < values[-1] and all(earlier <= later for earlier, later in pairwise(values))
