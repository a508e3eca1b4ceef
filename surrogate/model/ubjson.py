"""Parses Universal Binary JSON (UBJSON), the format in which XGBoost stores its trees.

Each value starts with a one-byte marker of its type. Only the part of the format that XGBoost writes is
read: every array states its length, and no object does.
"""

import io
from typing import Any

import numpy as np
from numpy.typing import NDArray

UbjsonValue = Any
"""A number, string, boolean, None, list or dict, or a numpy array for an array of one numeric type."""

_NUMBER_DTYPES = {b"i": ">i1", b"U": ">u1", b"I": ">i2", b"l": ">i4", b"L": ">i8", b"d": ">f4", b"D": ">f8"}
_CONSTANTS = {b"T": True, b"F": False, b"Z": None}


def parse_ubjson(data: bytes) -> UbjsonValue:
    """Parse one document. Damaged data raises ValueError, LookupError, TypeError or OverflowError."""
    return _read_value(io.BytesIO(data))


def _read_value(stream: io.BytesIO) -> UbjsonValue:
    return _read_after_marker(stream, stream.read(1))


def _read_after_marker(stream: io.BytesIO, marker: bytes) -> UbjsonValue:
    if marker in _NUMBER_DTYPES:
        return _read_numbers(stream, marker, count=1).item()
    if marker == b"S":
        length = _read_value(stream)
        return stream.read(length).decode()
    if marker == b"{":
        return _read_object(stream)
    if marker == b"[":
        return _read_array(stream)
    return _CONSTANTS[marker]


def _read_object(stream: io.BytesIO) -> dict[str, UbjsonValue]:
    """Read pairs up to the closing brace. A key has no marker, and starts with its length."""
    members = {}
    while (marker := stream.read(1)) != b"}":
        key_length = _read_after_marker(stream, marker)
        key = stream.read(key_length).decode()
        members[key] = _read_value(stream)
    return members


def _read_array(stream: io.BytesIO) -> UbjsonValue:
    """Read `$`, a type, `#` and a count before bare numbers, or else `#` and a count before any values."""
    if stream.read(1) == b"$":
        element_marker = stream.read(1)
        stream.read(1)  # The `#`.
        return _read_numbers(stream, element_marker, count=_read_value(stream))
    count = _read_value(stream)
    return [_read_value(stream) for _ in range(count)]


def _read_numbers(stream: io.BytesIO, marker: bytes, count: int) -> NDArray[np.generic]:
    dtype = np.dtype(_NUMBER_DTYPES[marker])
    return np.frombuffer(stream.read(count * dtype.itemsize), dtype, count)
