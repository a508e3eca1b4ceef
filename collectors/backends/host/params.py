"""`tuner.param`: a value that the host chooses, such as a block size from which it computes a grid.

Whoever tunes or serves a function installs a listener, which answers its requests. A marked function, which
we have compiled anew, asks the same listener. The listener is kept on `sys`, because a user's script imports
its own copy of this module.
"""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import TypeVar, cast

from collectors.records.config import Config, Setting
from collectors.source.marked_code import ASK_FOR_MARKED

_Choice = TypeVar("_Choice", bound=Setting)
Listener = Callable[[FrameType, str, Iterable[Setting], Setting | None], Setting | None]
"""Takes the asking frame, a name, its values and its default. A marked function gives neither of those."""
_LISTENER = "tuner_param_listener"


def param(name: str, values: Iterable[_Choice], *, default: _Choice) -> _Choice:
    """Return `default`, unless the calling function is being tuned or has a winner that is being served."""
    listener = getattr(sys, _LISTENER, None)
    if not listener:
        return default
    return cast(_Choice, listener(sys._getframe(1), name, values, default))


def listen(listener: Listener | None) -> Listener | None:
    """Install a listener, and return the listener that it replaces."""
    previous: Listener | None = getattr(sys, _LISTENER, None)
    setattr(sys, _LISTENER, listener)
    return previous


def marked_values(names: Iterable[str]) -> dict[str, Setting]:
    """Answer a marked function as it starts. For a name that is left out, it keeps its own value."""
    listener = getattr(sys, _LISTENER, None)
    if not listener:
        return {}
    frame = sys._getframe(1)
    values = {}
    for name in names:
        value = listener(frame, name, (), None)
        if value is not None:
            values[name] = value
    return values


def answer_marked_functions(answer: Callable[[Iterable[str]], Config] = marked_values) -> None:
    """Put the function that answers marked functions where they look for it."""
    setattr(sys, ASK_FOR_MARKED, answer)
