"""Leaves no process behind, however the command ends and whatever a script has started."""

import contextlib
import ctypes
import os
import signal
from pathlib import Path
from typing import NoReturn

from collectors.io.originals import ORIGINALS

_SET_PARENT_DEATH_SIGNAL = 1
_SET_CHILD_SUBREAPER = 36
"""Options of Linux's `prctl`."""


def adopt_orphans() -> None:
    """Make this fork server the parent of all that its descendants abandon, and end them when it ends."""
    signal.signal(signal.SIGTERM, lambda *_: leave())
    ctypes.CDLL(None).prctl(_SET_CHILD_SUBREAPER, 1)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGTERM)


def die_with_parent() -> None:
    """Have a forked child killed when its parent ends."""
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


def leave(status: int = 0) -> NoReturn:
    """Kill this process's children, then those that it inherits from them, and exit.

    The files that their scripts changed are put back.
    """
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    with contextlib.suppress(OSError):
        while children := _children():
            for pid in children:
                os.kill(pid, signal.SIGKILL)
            for pid in children:
                os.waitpid(pid, 0)
    ORIGINALS.put_back()
    os._exit(status)


def _children() -> list[int]:
    """Return the ids of this process's children, from `/proc`."""
    children = []
    for folder in Path("/proc").glob("[0-9]*"):
        with contextlib.suppress(OSError, IndexError):  # The process has just gone.
            after_name = (folder / "stat").read_bytes().rpartition(b")")[2]
            parent_pid = int(after_name.split()[1])
            if parent_pid == os.getpid():
                children.append(int(folder.name))
    return children
