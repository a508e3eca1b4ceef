"""Values for parameters, as the command line gives them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from collectors.errors import InputError
from collectors.io.tables import parse_flag
from collectors.records.config import Setting
from collectors.records.launch import Launch
from tuner.space.space import MAX_VALUES


def parse_overrides(texts: Iterable[str]) -> dict[str, list[str]]:
    """Split each `NAME=1,2,4`. The values get their type once the kernel is known."""
    overrides: dict[str, list[str]] = {}
    for text in texts:
        name, _, listed = (part.strip() for part in text.partition("="))
        values = [
            value for part in listed.split(",") if part.strip() for value in _expand_range(part.strip())
        ]
        if not name or not values:
            raise InputError(f"--space {text!r} names no values. Write it as NAME=1,2,4.")
        overrides.setdefault(name, []).extend(values)
    return overrides


def _expand_range(text: str) -> list[str]:
    """`A..B` and `A..B:STEP` are ranges of integers, which include both ends."""
    if not (match := re.fullmatch(r"(\d{1,18})\.\.(\d{1,18})(?::([1-9]\d{0,17}))?", text)):
        return [text]
    values = range(int(match[1]), int(match[2]) + 1, int(match[3] or 1))
    if not 0 < len(values) <= MAX_VALUES:
        raise InputError(f"the range {text} has {len(values):,} values. Give from 1 to {MAX_VALUES:,}.")
    return list(map(str, values))


def check_overrides(overrides: Mapping[str, Sequence[str]], launches: Sequence[Launch]) -> None:
    """Raises InputError for a name that no launch has, or a value of the wrong type."""
    unknown = [name for name in overrides if all(name not in launch.settable for launch in launches)]
    launches[0].check_parameters(unknown, "on the command line")
    for launch in launches:
        typed_overrides(overrides, launch)
    for name in overrides:
        if all(name in launch.details.dropped_options for launch in launches):
            raise InputError(f"`torch.compile` does not pass {name} on to Triton. Take it out of --space.")


def typed_overrides(overrides: Mapping[str, Sequence[str]], launch: Launch) -> dict[str, tuple[Setting, ...]]:
    """The overrides of this launch's parameters, converted to the types of the script's values."""
    return {
        name: tuple(sorted({_typed(name, text, launch.settable[name]) for text in texts}))
        for name, texts in overrides.items()
        if name in launch.settable and name not in launch.details.dropped_options
    }


def _typed(name: str, text: str, like: Setting) -> Setting:
    try:
        value = parse_flag(text) if isinstance(like, bool) else type(like)(text)
    except ValueError:
        value = None
    if value is None:
        raise InputError(f"{name}: {text!r} is not of the same kind as the script's value, {like!r}.")
    if name == "num_warps" and (int(value) < 1 or int(value).bit_count() != 1):
        raise InputError(f"num_warps: {text} is not a power of two.")
    return value
