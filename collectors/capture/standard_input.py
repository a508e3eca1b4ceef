"""Gives every run of a script the same piped input, although a pipe can be read only once."""

import io
import os
import sys
from typing import Any

_COPY = os.memfd_create("standard input")
"""Made when the fork server imports this module."""


class _Replayed(io.RawIOBase):
    """Reads what earlier runs have read from a file that all forks share, and the rest from the pipe."""

    def __init__(self) -> None:
        self._position = 0

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: Any) -> int:
        if not (data := os.pread(_COPY, len(buffer), self._position)):
            os.pwrite(_COPY, data := os.read(0, len(buffer)), self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def rewind_standard_input() -> None:
    sys.stdin = io.TextIOWrapper(io.BufferedReader(_Replayed()))
