"""Runs several tasks that mostly wait for compilers, so that their waits overlap."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import contextmanager
from typing import TypeVar

MAX_THREADS = 16
POLL_S = 0.002

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


class CooperativeScheduler:
    """Only one task runs at a time, and gives way only in `map` and `pause`. So tasks need no locks.

    A task must hold none when it gives way. On Python 3.11, `functools.cached_property` holds one.
    """

    def __init__(self) -> None:
        self._running = threading.Lock()
        self._running.acquire()
        self._maps, self._cancelled = 0, False

    @property
    def shared(self) -> bool:
        return self._maps > 0

    def map(self, function: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
        """If a task raises, or Ctrl-C is pressed, the others end at their next pause."""
        failures: list[BaseException] = []

        def task(item: _Item) -> _Result:
            with self._running:
                try:
                    self._raise_if_cancelled()
                    return function(item)
                except Exception as failure:
                    self._cancelled = True
                    failures.append(failure)
                    raise

        self._maps += 1
        try:
            with self._giving_way(), ThreadPoolExecutor(MAX_THREADS) as threads:
                try:
                    return list(threads.map(task, items))
                except KeyboardInterrupt:
                    self._cancelled = True
                    raise
        except CancelledError:
            raise next(
                (own for own in failures if not isinstance(own, CancelledError)), failures[0]
            ) from None
        finally:
            self._maps -= 1
            self._cancelled &= self.shared

    def pause(self) -> None:
        with self._giving_way():
            time.sleep(POLL_S)
        self._raise_if_cancelled()

    def _raise_if_cancelled(self) -> None:
        if self._cancelled:
            raise CancelledError

    @contextmanager
    def _giving_way(self) -> Iterator[None]:
        self._running.release()
        try:
            yield
        finally:
            self._running.acquire()
