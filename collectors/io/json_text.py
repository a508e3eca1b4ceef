"""Writes records (dataclasses) as JSON text, for stored files and for messages between processes.

The way back is `json.loads`, and then `msgspec.convert` with the record's type.
"""

import json
from collections.abc import Mapping
from operator import methodcaller
from typing import Any, TypeAlias

import msgspec

JsonValue: TypeAlias = Any
"""What `json.loads` returns, before its form has been checked."""
JsonObject: TypeAlias = Mapping[str, JsonValue]


def to_json(value: object, **options: Any) -> str:
    """Serialise dataclasses, containers and numpy's scalars. `options` are passed to `json.dumps`.

    Bytes are left as they are, so a value that holds any needs the option `default`.
    """
    numpy_scalar_to_number = methodcaller("item")
    plain_value = msgspec.to_builtins(value, builtin_types=[bytes], enc_hook=numpy_scalar_to_number)
    return json.dumps(plain_value, **options)


def describe_fault(error: Exception) -> str:
    """Return the reason that a JSON document could not be read, in words for an error message."""
    if isinstance(error, KeyError):  # Its text is only the key.
        return f"{error} is missing"
    return str(error)
