"""Runs several tasks that mostly wait for compilers, so that their waits overlap.

Each task has a thread, but only the one that holds a lock runs: this is cooperative multitasking.
"""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

from collectors.process.worker import cancellation

MAX_THREADS = 16
POLL_S = 0.002
_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class CooperativeScheduler:
    """A scheduler under which a task gives way only in `map` and `pause`, so that tasks need no locks.

    A task must hold no lock when it gives way. On Python 3.11, `functools.cached_property` holds one.
    """

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._turn.acquire()  # The thread that makes the scheduler is running.
        self._maps_in_progress = 0
        self._cancelled = False

    @property
    def shared(self) -> bool:
        """Whether other tasks may be waiting for a turn."""
        return self._maps_in_progress > 0

    def map(
        self, function: Callable[[_Item], _Result], items: Iterable[_Item], at_once: int = MAX_THREADS
    ) -> list[_Result]:
        """Run a task for each item, beginning them in order.

        If one raises, or Ctrl-C is pressed, the others end at their next pause.
        """
        failures: list[Exception] = []

        def task(item: _Item) -> _Result:
            with self._turn:
                try:
                    self._raise_if_cancelled()
                    return function(item)
                except Exception as failure:
                    self._cancelled = True
                    failures.append(failure)
                    raise

        self._maps_in_progress += 1
        try:
            with self._giving_way(), ThreadPoolExecutor(at_once) as threads:
                try:
                    return list(threads.map(task, items))
                except KeyboardInterrupt:
                    self._cancelled = True
                    cancellation.set()  # The task that runs may be waiting for a GPU that hangs.
                    raise
        except KeyboardInterrupt:
            cancellation.clear()
            raise
        except CancelledError:
            causes = [failure for failure in failures if not isinstance(failure, CancelledError)]
            raise (causes or failures)[0] from None
        finally:
            self._maps_in_progress -= 1
            if not self.shared:
                self._cancelled = False

    def pause(self) -> None:
        """Let the other tasks run for a moment."""
        with self._giving_way():
            time.sleep(POLL_S)
        self._raise_if_cancelled()

    def _raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise CancelledError

    @contextmanager
    def _giving_way(self) -> Iterator[None]:
        self._turn.release()
        try:
            yield
        finally:
            self._turn.acquire()
