"""Records as JSON text. `msgspec.convert` turns the parsed text back into records."""

import json
from operator import methodcaller
from typing import Any

import msgspec


def to_json(value: Any, **options: Any) -> str:
    """Serialise dataclasses, containers and numpy scalars. `options` are those of `json.dumps`."""
    plain = msgspec.to_builtins(value, builtin_types=[bytes], enc_hook=methodcaller("item"))
    return json.dumps(plain, **options)


def describe_fault(error: Exception) -> str:
    """Why a document could not be read. A KeyError alone is just the key."""
    return f"{error} is missing" if isinstance(error, KeyError) else str(error)
