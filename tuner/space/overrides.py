"""Reads overrides: the values that a user gives a parameter with `--space NAME=1,2,4`.

An override replaces the values that would be inferred for its parameter. The command line is read before the
script has run, so the values stay text at first. Once a launch is captured, each value gets the type of the
script's value for that parameter.
"""

import re
from collections.abc import Iterable, Mapping, Sequence

from collectors.errors import InputError
from collectors.io.tables import parse_flag
from collectors.records.config import Setting
from collectors.records.launch import Launch
from tuner.space.space import MAX_VALUES

_RANGE = re.compile(r"(?P<low>\d{1,18})\.\.(?P<high>\d{1,18})(?::(?P<step>[1-9]\d{0,17}))?")


def parse_overrides(texts: Iterable[str]) -> dict[str, list[str]]:
    """Split each `NAME=1,2,4` into its name and the texts of its values. A name may be given again."""
    overrides: dict[str, list[str]] = {}
    for text in texts:
        name, _, listed = text.partition("=")
        name = name.strip()
        values = []
        for part in listed.split(","):
            if part.strip():
                values += _expand_range(part.strip())
        if not name or not values:
            raise InputError(f"--space {text!r} names no values. Write it as NAME=1,2,4.")
        overrides.setdefault(name, []).extend(values)
    return overrides


def _expand_range(text: str) -> list[str]:
    """Expand `A..B` or `A..B:STEP` to integers, with both ends included. Other text is a single value."""
    match = _RANGE.fullmatch(text)
    if not match:
        return [text]
    values = range(int(match["low"]), int(match["high"]) + 1, int(match["step"] or 1))
    if not 0 < len(values) <= MAX_VALUES:
        raise InputError(f"the range {text} has {len(values):,} values. Give from 1 to {MAX_VALUES:,}.")
    return [str(value) for value in values]


def check_overrides(overrides: Mapping[str, Sequence[str]], launches: Sequence[Launch]) -> None:
    """Raise InputError for a name that no launch can set, or for a value of the wrong type."""
    unknown = [name for name in overrides if not any(name in launch.settable for launch in launches)]
    launches[0].check_parameters(unknown, "on the command line")
    for launch in launches:
        typed_overrides(overrides, launch)
    for name in overrides:
        if all(name in launch.details.dropped_options for launch in launches):
            raise InputError(f"`torch.compile` does not pass {name} on to Triton. Take it out of --space.")


def typed_overrides(overrides: Mapping[str, Sequence[str]], launch: Launch) -> dict[str, tuple[Setting, ...]]:
    """Return the overrides that apply to a launch, sorted, and with the types of the script's values."""
    script_values = launch.settable
    typed = {}
    for name, texts in overrides.items():
        if name in script_values and name not in launch.details.dropped_options:
            values = {_typed_value(name, text, script_values[name]) for text in texts}
            typed[name] = tuple(sorted(values))
    return typed


def _typed_value(name: str, text: str, script_value: Setting) -> Setting:
    try:
        value = parse_flag(text) if isinstance(script_value, bool) else type(script_value)(text)
    except ValueError:
        value = None
    if value is None:
        raise InputError(f"{name}: {text!r} is not of the same kind as the script's value, {script_value!r}.")
    if name == "num_warps" and not _is_power_of_two(int(value)):
        raise InputError(f"num_warps: {text} is not a power of two.")
    return value


def _is_power_of_two(number: int) -> bool:
    return number >= 1 and number.bit_count() == 1
