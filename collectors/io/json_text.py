"""Records as JSON text. `msgspec.convert` turns the parsed text back into records."""

import json
from operator import methodcaller
from typing import Any

import msgspec


def to_json(value: Any, **options: Any) -> str:
    """Serialise dataclasses, containers and numpy scalars. `options` are those of `json.dumps`."""
    plain = msgspec.to_builtins(value, builtin_types=[bytes], enc_hook=methodcaller("item"))
    return json.dumps(plain, **options)
