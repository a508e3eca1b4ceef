"""Turns `--range NAME=A..B` into lists of arguments for the script."""

import itertools
import re
from collections.abc import Sequence

from collectors.errors import InputError
from collectors.records.sizes import ALIGNMENT

MAX_RANGES = 4
MAX_VALUE = 2**40
MIN_RAGGED = 64
RUNS = {1: 16, 2: 5, 3: 3, 4: 2}
"""The most values of each range, by the number of ranges. The script runs once for each combination."""
_RANGE = re.compile(
    r"\s*([A-Za-z_]\w*)\s*=\s*(\d{1,18})\s*\.\.\s*(\d{1,18})\s*(?::\s*(\d{1,18})\s*)?", re.ASCII
)

Arguments = tuple[str, ...]


def expand_ranges(texts: Sequence[str], argument_lists: Sequence[Arguments]) -> tuple[Arguments, ...]:
    """Each list with each `{NAME}` replaced, for each combination of the ranges' values."""
    if len(texts) > MAX_RANGES:
        raise InputError(f"there are {len(texts)} ranges. Give at most {MAX_RANGES}.")
    values = dict(_parse(text, RUNS[len(texts)]) for text in texts)
    if len(values) < len(texts):
        raise InputError("two ranges have one name. Give each its own.")
    for name in values:
        if not any(f"{{{name}}}" in word for words in argument_lists for word in words):
            raise InputError(f"no argument uses the range {name}. Put '{{{name}}}' among those after `--`.")

    def filled(word: str, chosen: dict[str, int]) -> str:
        return re.sub(r"\{(\w+)\}", lambda found: str(chosen.get(found[1], found[0])), word)

    rows = [dict(zip(values, row, strict=True)) for row in itertools.product(*values.values())]
    return tuple(
        dict.fromkeys(tuple(filled(word, row) for word in words) for words in argument_lists for row in rows)
    )


def _parse(text: str, count: int) -> tuple[str, list[int]]:
    if not (match := _RANGE.fullmatch(text)):
        raise InputError(
            f"cannot read --range {text!r}. Write it as TOKENS=1..8192, or TOKENS=64..8192:64, "
            "and put '{TOKENS}' among the script's arguments after `--`."
        )
    low, high, step = int(match[2]), int(match[3]), int(match[4] or 1)
    if not 1 <= low <= high <= MAX_VALUE or step < 1:
        raise InputError(
            f"--range {text!r} must rise from at least 1 to at most 2^40, in steps of at least 1."
        )
    return match[1], _spread(range(low, high + 1, step), count)


def _spread(values: range, count: int) -> list[int]:
    """Its ends, and between them those nearest to the powers of two, or to finer steps if they are few.

    Every second one is a step less, since the best configuration for a ragged size is often another.
    """
    for steps in ((2,), (2, 3), (4, 5, 6, 7)):
        wanted = (step << power >> 1 for power in range(MAX_VALUE.bit_length()) for step in steps)
        inside = (size for size in wanted if values[0] < size < values[-1])
        found = sorted(
            {values[0], values[-1], *(values[round((size - values[0]) / values.step)] for size in inside)}
        )
        if len(found) >= min(count, 6):
            break
    places = {round(index * (len(found) - 1) / (count - 1)) for index in range(count)}
    chosen = [found[place] for place in sorted(places)]
    for at in range(1, len(chosen) - 1, 2):
        if chosen[at] >= MIN_RAGGED and values.step % ALIGNMENT and chosen[at] - values.step > chosen[at - 1]:
            chosen[at] -= values.step
    return chosen
