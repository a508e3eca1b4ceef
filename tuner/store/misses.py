"""The file of calls that serving had nothing for, which `tuner exec` writes and `tuner run` reads."""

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
MAX_BYTES = 16 * 2**20
MAX_MISSES = 10_000
"""A file keeps those that were called most."""


def read_misses(path: Path, optional: bool = False) -> tuple[CallStats, ...]:
    """`optional` lets the file be absent or hold nothing. Raises InputError."""
    if optional and not path.exists():
        return ()
    text = read_text(path, "misses", MAX_BYTES)
    try:
        newer = (document := json.loads(text))["format"] > FORMAT
        misses = () if newer else convert(document["misses"], tuple[CallStats, ...])
    except (ValueError, LookupError, TypeError, RecursionError) as error:
        cause = describe_fault(error)
        raise InputError(
            f"{path} is not as `tuner exec --save-misses` wrote it: {cause}. Save it again, or name another."
        ) from None
    if newer:
        raise InputError(f"{path} comes from a newer tuner. Upgrade.")
    if not (misses or optional):
        raise InputError(f"{path} holds no miss, so there is nothing to tune.")
    return misses


def save_misses(path: Path, tallies: Iterable[CallStats]) -> None:
    """Adds to what the file holds. An earlier miss that has now been served is dropped."""
    made = summed(tallies)
    served = {replace(tally, source="script").identity for tally in made if tally.source != "script"}
    earlier = (tally for tally in read_misses(path, optional=True) if tally.identity not in served)
    misses = summed([*earlier, *(tally for tally in made if tally.source == "script")])[:MAX_MISSES]
    write_atomically(path, (to_json({"format": FORMAT, "misses": misses}) + "\n").encode())


def summed(tallies: Iterable[CallStats]) -> list[CallStats]:
    """One for each distinct call, the most frequent first."""
    totals: dict[tuple[object, ...], CallStats] = {}
    for tally in tallies:
        totals.setdefault(tally.identity, replace(tally, calls=0)).calls += tally.calls
    return sorted((tally for tally in totals.values() if tally.calls), key=lambda tally: -tally.calls)
