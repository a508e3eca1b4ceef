"""Leaves no process behind, however the command ends and whatever a script has started."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path
from typing import NoReturn

_SET_PARENT_DEATH_SIGNAL, _SET_CHILD_SUBREAPER = 1, 36


def adopt_orphans() -> None:
    """For the fork_server. All that its descendants abandon becomes its own, to be ended with it."""
    signal.signal(signal.SIGTERM, lambda *_: leave())
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)


def die_with_parent() -> None:
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def leave(status: int = 0) -> NoReturn:
    """Kill this process's children, then those that it inherits from them, and exit."""
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        while children := _children():
            for pid in children:
                os.kill(pid, signal.SIGKILL)
            for pid in children:
                os.waitpid(pid, 0)
    os._exit(status)


def _children() -> list[int]:
    found = []
    for status in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # It has just gone.
            if int((status / "stat").read_bytes().rpartition(b")")[2].split()[1]) == os.getpid():
                found.append(int(status.name))
    return found
