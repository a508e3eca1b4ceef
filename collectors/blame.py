"""Marks where our code calls users' code or a compiler, and where those call back into ours.

This tells a candidate's failure, which is a result, from a bug of ours, which must surface. An exception
belongs to the side of the first such boundary that it crosses. One that crosses none is ours.
"""

from contextlib import ContextDecorator
from types import TracebackType

_MARK = "tuner_is_foreign"


class _Boundary(ContextDecorator):
    """A context or decorator that stamps an exception with its side, unless an inner one has done so."""

    def __init__(self, is_foreign: bool) -> None:
        self._is_foreign = is_foreign

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if error is not None:
            vars(error).setdefault(_MARK, self._is_foreign)


foreign_code = _Boundary(is_foreign=True)
"""Goes round a call of a script's functions, a compiler or a driver."""
our_code = _Boundary(is_foreign=False)
"""Goes round a handler that such code calls."""


def is_foreign(error: BaseException) -> bool:
    """Return whether an exception came out of a user's code, a compiler or a driver."""
    return bool(vars(error).get(_MARK))
