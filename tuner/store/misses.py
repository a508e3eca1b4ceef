"""Reads and writes the file of misses: the calls of kernels for which nothing had been tuned.

`tuner exec --save-misses` adds to the file as a program runs, and `tuner run --misses` then tunes those
calls. Each entry is a `CallStats`: one distinct call, with how often it was made. Its `source` is `script` if
the call was a miss, and so ran in the script's own configuration.
"""

import json
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from msgspec import convert

from collectors.errors import InputError
from collectors.io.atomic_write import write_atomically
from collectors.io.json_text import describe_fault, to_json
from collectors.io.text import read_text
from tuner.winners.call_stats import CallStats

FORMAT = 1
"""The version of the file's JSON."""
MAX_FILE_BYTES = 16 * 2**20
MAX_MISSES = 10_000
"""A file keeps this many of the misses that were called most."""


def read_misses(path: Path, optional: bool = False) -> tuple[CallStats, ...]:
    """Read a file of misses. Raises InputError if it is bad, or unless `optional`, absent or empty."""
    if optional and not path.exists():
        return ()
    text = read_text(path, "misses", MAX_FILE_BYTES)
    try:
        document = json.loads(text)
        is_newer = document["format"] > FORMAT
        misses = () if is_newer else convert(document["misses"], tuple[CallStats, ...])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = describe_fault(error)
        raise InputError(
            f"{path} is not as `tuner exec --save-misses` wrote it: {cause}. Save it again, or name another."
        ) from None
    if is_newer:
        raise InputError(f"{path} comes from a newer tuner. Upgrade.")
    if not misses and not optional:
        raise InputError(f"{path} holds no miss, so there is nothing to tune.")
    return misses


def save_misses(path: Path, all_stats: Iterable[CallStats]) -> None:
    """Add a program's misses to the file, and drop each saved miss that the program has now been served."""
    new_misses = []
    now_served = set()
    for stats in merge_stats(all_stats):
        if stats.source == "script":
            new_misses.append(stats)
        else:
            as_a_miss = replace(stats, source="script")  # The source is part of the identity.
            now_served.add(as_a_miss.identity)
    saved_misses = [miss for miss in read_misses(path, optional=True) if miss.identity not in now_served]
    misses = merge_stats([*saved_misses, *new_misses])[:MAX_MISSES]
    text = to_json({"format": FORMAT, "misses": misses}) + "\n"
    write_atomically(path, text.encode())


def merge_stats(all_stats: Iterable[CallStats]) -> list[CallStats]:
    """Add up the counts of each distinct call. Return the calls that were made, the most frequent first."""
    totals: dict[tuple[object, ...], CallStats] = {}
    for stats in all_stats:
        total = totals.setdefault(stats.identity, replace(stats, calls=0))
        total.calls += stats.calls
    made = [total for total in totals.values() if total.calls]
    return sorted(made, key=lambda total: -total.calls)
