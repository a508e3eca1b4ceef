"""`tuner.param`: a value that the host chooses, such as a block size from which it computes a grid."""

import sys
from collections.abc import Callable, Iterable
from types import FrameType
from typing import TypeVar, cast

from collectors.launch import Setting

_Choice = TypeVar("_Choice", bound=Setting)
Listener = Callable[[FrameType, str, Iterable[Setting], Setting], Setting]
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
