"""The errors that reach a user as a message rather than as a traceback, and how errors cross processes."""

import traceback
from collections.abc import Callable, Sequence
from typing import Any


class InputError(ValueError):
    """What the user gave cannot be used. The message names the cause and the cure."""


class ScriptError(InputError):
    """A script gave no launches to work on. Its `args` are the script's path, the cause and the cure."""

    def __str__(self) -> str:
        return "{} {}. {}".format(*self.args)


class NotCovered(InputError):
    """A kernel needs something that cannot be captured, or a compiler that is not installed."""


class RunError(RuntimeError):
    """The input was fine, but the work could not be done."""


class DiskFault(RunError):
    """A compile failed for want of a sound cache or of space. That says nothing about the configuration."""


class Uncheckable(RunError):
    """No candidate's output can be checked on this launch, so none may win."""


class BaselineFailed(Uncheckable):
    """The script's own configuration does not run."""


class WorkerBug(Exception):
    """Another of our processes met an error that nothing expects. The message is its traceback."""


_KINDS = {
    kind.__name__: kind
    for kind in (ScriptError, InputError, DiskFault, BaselineFailed, Uncheckable, RunError, WorkerBug)
}


def answered(work: Callable[[], Any]) -> tuple[str, Any]:
    """Return `ok` and the result, or the name and arguments of the error that `result_of` is to raise."""
    try:
        return "ok", work()
    except (InputError, RunError) as error:
        return next(name for name, kind in _KINDS.items() if isinstance(error, kind)), error.args
    except Exception:
        return WorkerBug.__name__, [f"in a worker process:\n{traceback.format_exc()}"]


def result_of(answer: Sequence[Any]) -> Any:
    kind, content = answer
    if kind != "ok":
        raise _KINDS[kind](*content)
    return content
