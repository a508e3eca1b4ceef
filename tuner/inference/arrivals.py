"""Finds the column of arrival times in a user's table of requests, and reads it as seconds.

A table with such a column is a *trace*: a simulated server is sent each request at its stated time. Other
tools name and write that column in many ways. A wrong guess would give a wrong prediction, so a column whose
meaning or unit is unclear is refused, and not ignored.
"""

import re
from datetime import UTC, datetime
from itertools import pairwise

from collectors.errors import InputError
from collectors.io.numbers import parse_number
from collectors.io.tables import UserTable, fold_name

SECONDS_IN_UNIT = {
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1.0),
    **dict.fromkeys(("ms", "msec", "millis", "milliseconds"), 1e-3),
    **dict.fromkeys(("us", "µs", "μs", "usec", "microseconds"), 1e-6),
    **dict.fromkeys(("ns", "nanoseconds"), 1e-9),
    **dict.fromkeys(("min", "minutes"), 60.0),
}
UNIX_UNITS_S = (1.0, 1e-3, 1e-6, 1e-9)
EARLIEST_UNIX_TIME_S = 1e9
LATEST_UNIX_TIME_S = 4e9
"""The years 2001 to 2096. A timestamp falls in this range in only one of `UNIX_UNITS_S`."""

# These patterns match a column's name after `fold` has put it in lower case, with underscores.
_ARRIVAL_NAME = re.compile(
    r"(?:request_)?(?:arriv(?:al|ed|e)|time_?stamp)(?:_?(?:time|at|timestamp))?"
    rf"(?:_?(?:in_)?(?P<unit>{'|'.join(SECONDS_IN_UNIT)}))?"
)
"""Names such as `arrival_s`, `arrival_time_in_ms` and `timestamp`."""
_TIME_WORD = re.compile(r"time|date|start|sent|submit|offset|_at$|^ts?(_|$)")
_VIDUR_NAME = "arrived_at"
"""The column in the traces of the Vidur simulator, which is in seconds."""
_CURE = "Name it arrival_s or arrival_ms, or start its name with _ to leave it out."


def arrivals_s(table: UserTable) -> list[float] | None:
    """Return each row's arrival, or None if the table is no trace. Raises InputError if that is unclear."""
    filled_columns = [column for column in table.columns if _has_values(table, column)]
    arrival_columns = [column for column in filled_columns if _ARRIVAL_NAME.fullmatch(fold_name(column))]
    path = table.rows[0].path
    if "arrival_s" in arrival_columns:
        return _read_seconds(table, "arrival_s")
    if len(arrival_columns) > 1:
        raise InputError(
            f"{path} has arrival times in both {arrival_columns[0]} and {arrival_columns[1]}. Remove one."
        )
    if arrival_columns:
        return _read_seconds(table, arrival_columns[0])
    for column in filled_columns:
        if _may_hold_arrivals(table, column):
            raise InputError(
                f"{path}: the column {column} may hold the times at which requests arrive. {_CURE}"
            )
    return None


def _has_values(table: UserTable, column: str) -> bool:
    return not all(row.is_blank(column) for row in table.rows)


def _read_seconds(table: UserTable, column: str) -> list[float]:
    """Read a column of dates, of Unix times, or of numbers in the unit that its name gives."""
    if ":" in table.rows[0].cells[column]:
        return _seconds_since_first_moment(table, column)
    values = [table.number(row, column) for row in table.rows]
    unit_s = _named_unit_s(column) or _unix_unit_s(min(values))
    if not unit_s:
        raise InputError(f"{table.rows[0].path}: the column {column} does not give its unit. {_CURE}")
    return [value * unit_s for value in values]


def _named_unit_s(column: str) -> float | None:
    """Return the seconds in the unit that a column's name gives, if it gives one."""
    match = _ARRIVAL_NAME.fullmatch(fold_name(column))
    if match and match["unit"]:
        return SECONDS_IN_UNIT[match["unit"]]
    return 1.0 if fold_name(column) == _VIDUR_NAME else None


def _unix_unit_s(timestamp: float) -> float | None:
    """Return the seconds in the unit that makes a number a plausible Unix time, if any does."""
    for unit_s in UNIX_UNITS_S:
        if EARLIEST_UNIX_TIME_S <= timestamp * unit_s <= LATEST_UNIX_TIME_S:
            return unit_s
    return None


def _seconds_since_first_moment(table: UserTable, column: str) -> list[float]:
    moments = []
    for row in table.rows:
        moment = _parse_moment(row.cells[column])
        if not moment:
            raise row.refuse(column, "a date and time such as 2026-03-01 12:00:00.250")
        moments.append(moment)
    first = min(moments)
    return [(moment - first).total_seconds() for moment in moments]


def _parse_moment(text: str) -> datetime | None:
    """Parse an ISO 8601 date and time, or return None. One with no zone is taken as UTC."""
    if ":" not in text:  # A plain number, such as 20260301, would pass for a date.
        return None
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return moment.replace(tzinfo=moment.tzinfo or UTC)


def _may_hold_arrivals(table: UserTable, column: str) -> bool:
    """Return whether a column's name speaks of arrivals, or speaks of time while its values only rise."""
    name = fold_name(column)
    if "arriv" in name or "stamp" in name:
        return True
    if not _TIME_WORD.search(name):
        return False
    texts = [row.cells[column] for row in table.rows]
    if all(":" in text for text in texts):  # Times of day count unless they are all the same.
        return len(set(texts)) > 1
    values = [parse_number(text) for text in texts]
    return values[0] < values[-1] and all(before <= after for before, after in pairwise(values))
