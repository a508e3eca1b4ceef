"""Marks the host functions of a module that was compiled without our help, and is still running.

That is a main script which calls `tuner.apply()` before it defines its functions, or a file that pytest or
`exec` has compiled. Nothing tells us when such a module defines a function. So each launch of a Triton kernel
looks for the function by name, until it is found. The call that makes that launch keeps the script's values,
and the calls after it are marked.
"""

import sys
from types import FrameType
from typing import Any

from collectors.backends.host.marking import mark_in, marks_in_file
from collectors.runtime import triton_api

MAX_TRIES = 10_000
"""The launches after which a function that is still not defined is given up."""

_waiting: dict[str, dict[str, Any]] = {}
"""The globals of each module that has a marked function yet to define, by the path of its file."""


def mark_as_defined() -> None:
    """Watch the modules that are running now, and any that are running when a kernel comes to be defined."""
    _watch_running_modules()
    triton_api.on_kernel_definition(_watch_running_modules)


def _watch_running_modules() -> None:
    frame: FrameType | None = sys._getframe()
    while frame:
        path = frame.f_code.co_filename
        if frame.f_code.co_name == "<module>" and marks_in_file(path) and not mark_in(frame.f_globals, path):
            _waiting[path] = frame.f_globals
        frame = frame.f_back
    if _waiting:
        tries = iter(range(MAX_TRIES))
        triton_api.before_launches(lambda: _mark_waiting() or next(tries, None) is None)


def _mark_waiting() -> bool:
    """Mark what the watched modules have defined since. Return whether nothing is left to wait for."""
    for path, module_globals in list(_waiting.items()):
        if mark_in(module_globals, path):
            _waiting.pop(path, None)
    return not _waiting
