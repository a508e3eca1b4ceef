"""Frozen dataclasses to and from JSON values."""

import dataclasses
import enum
import types
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any, TypeVar, cast, get_args, get_origin

Record = TypeVar("Record")
_SCALARS = frozenset((bool, int, float, str, types.NoneType))


def to_json(value: Any) -> Any:
    """Return `value` as nested dicts, lists and scalars."""
    if type(value) in _SCALARS:
        return value
    if isinstance(value, list | tuple):
        return [to_json(item) for item in value]
    if hasattr(value, "__dataclass_fields__"):
        return {name: to_json(getattr(value, name)) for name in value.__dataclass_fields__}
    if isinstance(value, Mapping):
        return {key: to_json(item) for key, item in value.items()}
    return value


def from_json(kind: type[Record], value: Any) -> Record:
    """Rebuild a record. Fields that `value` lacks take their defaults, and extra ones are ignored."""
    return cast(Record, None if value is None else _decoder(cast(Any, kind))(value))


def _unchanged(value: Any) -> Any:
    return value


@cache
def _decoder(kind: Any) -> Callable[[Any], Any]:
    origin, arguments = get_origin(kind), get_args(kind)
    if dataclasses.is_dataclass(kind) and isinstance(kind, type):
        parts = {field.name: _decoder(cast(Any, field.type)) for field in dataclasses.fields(kind)}
        return lambda value: kind(**{name: parts[name](value[name]) for name in parts.keys() & value.keys()})
    if origin is types.UnionType:
        first = _decoder(arguments[0])
        return lambda value: None if value is None else first(value)
    if origin in (tuple, list):
        item = _decoder(arguments[0])
        return lambda value: origin(map(item, value))
    if origin in (dict, Mapping):
        entry = _decoder(arguments[1])
        return lambda value: {key: entry(each) for key, each in value.items()}
    return kind if isinstance(kind, enum.EnumType) else _unchanged
