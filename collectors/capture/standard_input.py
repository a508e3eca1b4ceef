"""Gives every run of a script the same piped input, although a pipe can be read only once."""

import io
import os
import sys
from typing import Any

from collectors.inputs.watcher import rule_out

_COPY = os.memfd_create("standard input")
"""A file in memory with all that has been read. The fork server makes it, so all its children share it."""


class _ReplayedInput(io.RawIOBase):
    """A stream that reads the copy first, and beyond its end reads the pipe and adds to the copy."""

    def __init__(self) -> None:
        self._position = 0

    def readable(self) -> bool:
        return True

    def fileno(self) -> int:
        return 0

    def readinto(self, buffer: Any) -> int:
        rule_out("reads standard input")  # A read of the copy alone would go unnoticed.
        data = os.pread(_COPY, len(buffer), self._position)
        if not data:
            data = os.read(0, len(buffer))
            os.pwrite(_COPY, data, self._position)
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def rewind_standard_input() -> None:
    """Have `sys.stdin` start again from the first byte that the command was given."""
    sys.stdin = io.TextIOWrapper(io.BufferedReader(_ReplayedInput()))
