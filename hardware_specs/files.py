"""Reading one spec file into a table, whichever editor wrote it."""

import json
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hardware_specs.encoding import decode_text
from hardware_specs.spec import SpecError

FORMAT = 1
MAX_FILE_BYTES = 1_000_000


class NotToml(SpecError):
    """The file is readable but is not valid TOML."""


def read_toml(path: Path) -> dict[str, Any]:
    """Return the file's table with lower-case keys. The caller names the file."""
    try:
        return _lower_keys(tomllib.loads(_read_text(path)))
    except SpecError:
        raise
    except (ValueError, RecursionError) as error:
        raise NotToml(
            f"not valid TOML ({error}). Write one `key = value` to a line, with text in quotes."
        ) from error


def without_format(table: dict[str, Any]) -> dict[str, Any]:
    version = table.pop("format", FORMAT)
    if type(version) is not int or version < 1:
        raise SpecError(f"format is {version!r}, which is no format number. Write `format = {FORMAT}`.")
    if version > FORMAT:
        raise SpecError(f"format {version} is newer than format {FORMAT}, the last known. Upgrade tuner.")
    return table


def _read_text(path: Path) -> str:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except (OSError, ValueError) as error:
        reason = error.strerror if isinstance(error, OSError) else error
        raise SpecError(f"cannot be read ({reason}). Give the path of a TOML spec file.") from error
    if len(content) > MAX_FILE_BYTES:
        raise SpecError("is over 1 MB, too large for a spec. Check that this is the right file.")
    return decode_text(content)


def _lower_keys(table: dict[str, Any]) -> dict[str, Any]:
    lowered: dict[str, Any] = {}
    for key, value in table.items():
        if key.lower() in lowered:
            raise SpecError(f"{key.lower()} is given twice, in different case. Keep one.")
        lowered[key.lower()] = _lower_keys(value) if isinstance(value, dict) else value
    return lowered


def spec_text(extends: str, fields: Mapping[str, Any]) -> str:
    """A spec file. JSON's numbers, strings and lists are TOML's too."""
    table = {"format": FORMAT, "extends": extends, **fields}
    return "".join(f"{name} = {json.dumps(value)}\n" for name, value in table.items())
