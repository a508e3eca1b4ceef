"""Turns `--range NAME=A..B` into lists of arguments for the script.

The script is run once for each list, with every `{NAME}` in its arguments replaced by a value of the range.
A range may hold billions of values, so a few are chosen, spread evenly on a log scale.
"""

import itertools
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

from collectors.errors import InputError

MAX_RANGES = 4
MAX_VALUE = 2**40
VALUES_PER_RANGE = {1: 16, 2: 5, 3: 3, 4: 2}
"""The most values of each range, by the number of ranges. The script runs once for each combination."""
MIN_RAGGED = 64
"""A value below this is not made ragged."""
ENOUGH_ROUND_VALUES = 6
"""With fewer round values than this in a range, a finer series of them is used."""
_ROUND_SERIES = ((2,), (2, 3), (4, 5, 6, 7))
"""Ever finer series of round values. Each has these factors times every power of two, halved."""
_RANGE = re.compile(
    r"\s*(?P<name>[A-Za-z_]\w*)\s*=\s*(?P<low>\d{1,18})\s*\.\.\s*(?P<high>\d{1,18})\s*"
    r"(?::\s*(?P<step>\d{1,18})\s*)?",
    re.ASCII,
)
_PLACEHOLDER = re.compile(r"\{(\w+)\}")

Arguments = tuple[str, ...]


def expand_ranges(texts: Sequence[str], argument_lists: Sequence[Arguments]) -> tuple[Arguments, ...]:
    """Return each list of arguments with its `{NAME}`s filled in, for each combination of chosen values."""
    if len(texts) > MAX_RANGES:
        raise InputError(f"there are {len(texts)} ranges. Give at most {MAX_RANGES}.")
    values = {}
    for text in texts:
        name, whole_range = _parse(text)
        values[name] = _chosen_values(whole_range, VALUES_PER_RANGE[len(texts)])
    if len(values) < len(texts):
        raise InputError("two ranges have one name. Give each its own.")
    all_words = list(itertools.chain.from_iterable(argument_lists))
    for name in values:
        placeholder = "{" + name + "}"
        if not any(placeholder in word for word in all_words):
            raise InputError(
                f"no argument uses the range {name}. Put '{placeholder}' among those after `--`."
            )

    expanded = []
    for arguments in argument_lists:
        for combination in itertools.product(*values.values()):
            value_of = dict(zip(values, combination, strict=True))
            expanded.append(tuple(_filled(word, value_of) for word in arguments))
    return tuple(dict.fromkeys(expanded))


def expand_tables(texts: Sequence[str], tables: Sequence[Path]) -> tuple[Path, ...]:
    """Return the tables to replay, with their `{NAME}`s filled in as `expand_ranges` fills the arguments."""
    if not (texts and tables):
        return tuple(tables)
    for name, _ in map(_parse, texts):
        placeholder = "{" + name + "}"
        if not all(placeholder in str(table) for table in tables):
            raise InputError(f"a table records one shape. Put '{placeholder}' in the name given to --replay.")
    return tuple(Path(name) for (name,) in expand_ranges(texts, [(str(table),) for table in tables]))


def _filled(word: str, value_of: Mapping[str, int]) -> str:
    """Replace the placeholders in one argument. Braces around any other name stay."""
    return _PLACEHOLDER.sub(lambda match: str(value_of.get(match[1], match[0])), word)


def _parse(text: str) -> tuple[str, range]:
    match = _RANGE.fullmatch(text)
    if not match:
        raise InputError(
            f"cannot read --range {text!r}. Write it as TOKENS=1..8192, or TOKENS=64..8192:64, "
            "and put '{TOKENS}' among the script's arguments after `--`."
        )
    low = int(match["low"])
    high = int(match["high"])
    step = int(match["step"] or 1)
    if not 1 <= low <= high <= MAX_VALUE or step < 1:
        raise InputError(
            f"--range {text!r} must rise from at least 1 to at most 2^40, in steps of at least 1."
        )
    return match["name"], range(low, high + 1, step)


def _chosen_values(values: range, count: int) -> list[int]:
    """Return up to `count` values of a range: its ends, and round values between them.

    Every second inner value is made ragged, which is one step less than round. The best configuration for a
    size that the tiles do not divide is often another. Both ends get a ragged neighbour, if the count allows.
    """
    from collectors.records.sizes import ALIGNMENT  # Late, as it loads NumPy, which `--help` must not.

    for factors in _ROUND_SERIES:
        round_values = _round_values(values, factors)
        if len(round_values) >= min(count, ENOUGH_ROUND_VALUES):
            break
    last = len(round_values) - 1
    positions = {round(index * last / (count - 1)) for index in range(count)}
    chosen = [round_values[position] for position in sorted(positions)]
    if values.step % ALIGNMENT:
        for position in range(1, len(chosen) - 1, 2):
            ragged = chosen[position] - values.step
            if chosen[position] >= MIN_RAGGED and ragged > chosen[position - 1]:
                chosen[position] = ragged
        for end, neighbour in ((values[-1], values[-1] - values.step), (values[0], values[0] + values.step)):
            if end >= MIN_RAGGED and end % ALIGNMENT == 0 and neighbour in values and len(chosen) < count:
                chosen.append(neighbour)
    return sorted(set(chosen))


def _round_values(values: range, factors: Sequence[int]) -> list[int]:
    """Return a range's ends, and its values that are nearest to one series of round numbers, sorted."""
    nearest = {values[0], values[-1]}
    for power in range(MAX_VALUE.bit_length()):
        for factor in factors:
            size = factor * 2**power // 2
            if values[0] < size < values[-1]:
                nearest.add(values[round((size - values[0]) / values.step)])
    return sorted(nearest)
