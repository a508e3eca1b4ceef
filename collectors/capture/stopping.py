"""Stops a script that would not end by itself, such as a server or a long training job.

The script is unwound as if it had called `sys.exit()`. That happens at its next launch, in whichever thread
makes it. A main thread that makes none, because it waits for a request or for other threads, gets a signal.
The signal does nothing while the script is writing a file, so that a checkpoint is not left half written.
"""

import _thread
import contextlib
import fcntl
import math
import os
import signal
import stat
import threading
import time
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Self

TICK_S = 0.5
"""How often it is decided whether the script has run for long enough."""
STOP_SIGNAL = signal.SIGRTMAX
"""Scripts handle SIGINT, SIGTERM and SIGUSR1 themselves, and leave this one alone."""
LOG_AGE_S = 20.0
"""A file that has been open for writing this long is taken for a log, which may be cut short."""


class ScriptStopper:
    """A context to run a script in. The script is stopped once `is_due`, which is asked at each tick."""

    def __init__(self, is_due: Callable[[], bool]) -> None:
        self.stopped_after_s: float | None = None
        """How long the script had run when it was stopped, if it was."""
        self._is_due = is_due
        self._started_s = time.monotonic()
        self._dismissed = threading.Event()
        self._left_thread: threading.Thread | None = None
        """The thread that ran the script, once it has left that."""
        self._owns_signal = threading.current_thread() is threading.main_thread()
        self._opened_s = dict.fromkeys(_files_being_written(), -math.inf)
        """When each file that is open for writing was first seen, by its inode."""

    @classmethod
    def after(cls, limit_s: float) -> Self:
        """Return a stopper that lets a script run for so long."""
        deadline = time.monotonic() + limit_s
        return cls(lambda: time.monotonic() > deadline)

    def __enter__(self) -> Self:
        if self._owns_signal:
            signal.signal(STOP_SIGNAL, self._on_signal)
        _thread.start_new_thread(self._watch, ())  # A script that joins all threads must not see this one.
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> bool:
        self._left_thread = threading.current_thread()
        self.dismiss()
        return isinstance(error, SystemExit) and self.stopped_after_s is not None

    def stop(self) -> None:
        """Have the script stopped, at its next launch or at the next tick."""
        if self.stopped_after_s is None:
            self.stopped_after_s = time.monotonic() - self._started_s

    def dismiss(self) -> None:
        """Stop watching the script."""
        self._dismissed.set()

    def raise_if_stopped(self) -> None:
        """Unwind the calling thread if the script is to stop. Every launch calls this.

        The thread that has left the script goes on. It may launch still, if a library has put its own
        kernels behind PyTorch's operators.
        """
        if self.stopped_after_s is not None and threading.current_thread() is not self._left_thread:
            raise SystemExit  # A thread that a subclass ends would print a traceback.

    def _watch(self) -> None:
        while not self._dismissed.wait(TICK_S):
            self._note_files()
            if self.stopped_after_s is None:
                if self._is_due():
                    self.stop()
            elif self._owns_signal:
                signal.pthread_kill(threading.main_thread().ident or 0, STOP_SIGNAL)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        self._note_files()
        is_writing = any(time.monotonic() - opened_s < LOG_AGE_S for opened_s in self._opened_s.values())
        if not (self._dismissed.is_set() or is_writing):
            self.raise_if_stopped()

    def _note_files(self) -> None:
        now_s = time.monotonic()
        self._opened_s = {inode: self._opened_s.get(inode, now_s) for inode in _files_being_written()}


def _files_being_written() -> set[int]:
    """Return the inodes of the ordinary files that this process has open for writing."""
    inodes = set()
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):  # It has been closed meanwhile.
            status = os.fstat(descriptor)
            is_writable = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_RDONLY
            if is_writable and stat.S_ISREG(status.st_mode) and status.st_nlink:
                inodes.add(status.st_ino)
    return inodes
