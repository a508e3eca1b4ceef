"""Reads one spec file into a table of keys and values, and writes the text of a new spec file.

A spec file is TOML that describes a GPU. People write these files by hand, so any common encoding and any
letter case of the keys is accepted. The values are checked later, when the loader merges the table into the
spec that the file extends. Error messages here do not name the file: the loader adds the name.
"""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hardware_specs.encoding import decode_text
from hardware_specs.spec import SpecError

FORMAT = 1
"""The newest version of the spec file format that this release reads and writes."""
MAX_FILE_BYTES = 1_000_000

SpecTable = dict[str, Any]
"""The keys and values of a spec file. The type of a value depends on its key."""


class NotToml(SpecError):
    """A file that can be read but is not valid TOML. A caller may try to read it as a spreadsheet."""


def read_toml(path: Path) -> SpecTable:
    """Return the table in a TOML file, with all keys in lower case. Raises SpecError or NotToml."""
    text = _read_text(path)
    try:
        return _lower_keys(tomllib.loads(text))
    except SpecError:
        raise
    except (ValueError, RecursionError) as error:
        raise NotToml(
            f"not valid TOML ({error}). Write one `key = value` to a line, with text in quotes."
        ) from error


def pop_format(table: SpecTable) -> None:
    """Remove the `format` key from a table. Raises SpecError if this release cannot read that format."""
    version = table.pop("format", FORMAT)
    if type(version) is not int or version < 1:
        raise SpecError(f"format is {version!r}, which is no format number. Write `format = {FORMAT}`.")
    if version > FORMAT:
        raise SpecError(f"format {version} is newer than format {FORMAT}, the last known. Upgrade tuner.")


def spec_text(extends: str, fields: Mapping[str, object]) -> str:
    """Return the text of a spec file that extends a GPU and sets some fields to numbers, text or lists."""
    table = {"format": FORMAT, "extends": extends, **fields}
    # JSON's numbers, strings and lists are valid TOML too.
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in table.items())


def _read_text(path: Path) -> str:
    """Return a file's text. Raises SpecError if the file cannot be read or is too large for a spec."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise SpecError(f"cannot be read ({reason}). Give the path of a TOML spec file.") from error
    if len(content) > MAX_FILE_BYTES:
        raise SpecError("is over 1 MB, too large for a spec. Check that this is the right file.")
    return decode_text(content)


def _lower_keys(table: SpecTable) -> SpecTable:
    """Return a copy of a table with its keys, and those of the tables inside it, in lower case."""
    lowered: SpecTable = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise SpecError(f"{key.lower()} is given twice, in different case. Keep one.")
        lowered[key.lower()] = _lower_keys(value) if isinstance(value, dict) else value
    return lowered
