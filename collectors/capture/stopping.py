"""Stops a script that would not end by itself, such as a server or a long training job.

The script is unwound as if it had called `sys.exit()`. That happens at its next launch, in whichever thread
makes it. A main thread that makes none, because it waits for a request or for other threads, gets a signal.
"""

import _thread
import signal
import threading
import time
from collections.abc import Callable
from types import FrameType, TracebackType
from typing import Self

TICK_S = 0.5
"""How often it is decided whether the script has run for long enough."""
STOP_SIGNAL = signal.SIGRTMAX
"""Scripts handle SIGINT, SIGTERM and SIGUSR1 themselves, and leave this one alone."""


class ScriptStopper:
    """A context to run a script in. The script is stopped once `is_due`, which is asked at each tick."""

    def __init__(self, is_due: Callable[[], bool]) -> None:
        self.stopped_after_s: float | None = None
        """How long the script had run when it was stopped, if it was."""
        self._is_due = is_due
        self._started_s = time.monotonic()
        self._dismissed = threading.Event()
        self._owns_signal = threading.current_thread() is threading.main_thread()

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
        """Unwind the calling thread if the script is to stop. Every launch calls this."""
        if self.stopped_after_s is not None:
            raise SystemExit  # A thread that a subclass ends would print a traceback.

    def _watch(self) -> None:
        while not self._dismissed.wait(TICK_S):
            if self.stopped_after_s is None:
                if self._is_due():
                    self.stop()
            elif self._owns_signal:
                signal.pthread_kill(threading.main_thread().ident or 0, STOP_SIGNAL)

    def _on_signal(self, number: int, frame: FrameType | None) -> None:
        if not self._dismissed.is_set():
            self.raise_if_stopped()
