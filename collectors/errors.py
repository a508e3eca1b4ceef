"""The errors that reach a user as a message rather than as a traceback, and how errors cross processes."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any


class InputError(ValueError):
    """An input of the user's that cannot be used. The message names the cause and the cure."""


class ScriptError(InputError):
    """A script that gave no launches to work on. Its `args` are the script's path, the cause and the cure."""

    def __str__(self) -> str:
        path, cause, cure = self.args
        return f"{path} {cause}. {cure}"


class NotCovered(InputError):
    """A kernel that needs something which cannot be captured, or a compiler that is not installed."""


class RunError(RuntimeError):
    """Work that could not be done, although the input was fine."""


class DiskFault(RunError):
    """A compile that failed for want of a sound cache or of space.

    It says nothing about the configuration.
    """


class Uncheckable(RunError):
    """A launch on which no candidate's output can be checked, so that none may win."""


class BaselineFailed(Uncheckable):
    """A launch whose script's own configuration does not run."""


class NotEmulated(BaseException):
    """Work that could not be finished on the CPU, which says nothing about whether a kernel is right.

    It is no `Exception`, so that it passes through any handlers in the user's code.
    """


class WorkerBug(Exception):
    """An error that nothing expects, met by another of our processes. The message is its traceback."""


_SENT_KINDS = (
    ScriptError,
    NotCovered,
    InputError,
    DiskFault,
    BaselineFailed,
    Uncheckable,
    RunError,
    WorkerBug,
)
"""The classes that survive the trip between processes. A subclass comes before its base."""


def answered(work: Callable[[], object]) -> tuple[str, Any]:
    """Do some work for another process. Return `ok` and the result, or an error's name and arguments."""
    try:
        return "ok", work()
    except (InputError, RunError) as error:
        kind = next(kind for kind in _SENT_KINDS if isinstance(error, kind))
        return kind.__name__, error.args
    except Exception:
        return WorkerBug.__name__, [f"in a worker process:\n{traceback.format_exc()}"]


def result_of(answer: Sequence[Any]) -> Any:
    """Return the result in what `answered` gave in another process, or raise its error here."""
    name, content = answer
    if name == "ok":
        return content
    raise {kind.__name__: kind for kind in _SENT_KINDS}[name](*content)
