"""`tuner.param`: a value that the host chooses, such as a block size from which it computes a grid."""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import Any, TypeVar, cast

from collectors.records.config import Setting

_Choice = TypeVar("_Choice", bound=Setting)
Listener = Callable[[FrameType, str, Iterable[Setting], Any], Any]
"""Takes the caller, a name, its values and the default. A marked function gives no values, and None."""
ASK_FOR_MARKED = "tuner_marked_values"
_LISTENER = "tuner_param_listener"
"""On `sys`, because a user's script imports its own copy of this module."""


def param(name: str, values: Iterable[_Choice], *, default: _Choice) -> _Choice:
    """Return `default`, unless the calling function is being tuned or has a winner that is being served."""
    listener = getattr(sys, _LISTENER, None)
    return cast(_Choice, listener(sys._getframe(1), name, values, default)) if listener else default


def listen(listener: Listener | None) -> Listener | None:
    """Return the one that this replaces."""
    before = getattr(sys, _LISTENER, None)
    setattr(sys, _LISTENER, listener)
    return before


def _marked_values(names: Iterable[str]) -> dict[str, Setting]:
    """What a marked function calls first. A name that is left out keeps the function's own value."""
    listener, frame = getattr(sys, _LISTENER, None), sys._getframe(1)
    answers = {name: listener(frame, name, (), None) for name in names} if listener else {}
    return {name: value for name, value in answers.items() if value is not None}


setattr(sys, ASK_FOR_MARKED, _marked_values)
