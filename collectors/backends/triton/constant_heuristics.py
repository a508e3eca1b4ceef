"""Finds the functions of `triton.heuristics` that ignore their arguments, and puts tuned values in them.

A library may give its default block sizes and options in that way. Such a value follows from nothing in the
call, so it can be tuned like one that the caller passes.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

from collectors.records.config import Setting
from collectors.runtime.arguments import plain

Heuristic = Callable[[Mapping[str, Any]], Any]
"""Computes one constant or compiler option from a call's arguments by name."""


class _WatchedArguments(Mapping[str, Any]):
    """An empty mapping that notes any attempt to read it, even one whose error the reader catches."""

    was_read = False

    def __getitem__(self, name: str) -> Any:
        self.was_read = True
        raise KeyError(name)

    def __iter__(self) -> Iterator[str]:
        self.was_read = True
        return iter(())

    def __len__(self) -> int:
        self.was_read = True
        return 0


def is_constant(heuristic: Heuristic) -> bool:
    """Return whether a heuristic gives its value without reading any of the call's arguments."""
    arguments = _WatchedArguments()
    try:
        heuristic(arguments)
    except Exception:
        return False
    return not arguments.was_read


def with_value(heuristic: Heuristic, tuned_value: Setting) -> Heuristic:
    """Return a heuristic that gives a tuned value for as long as a constant one keeps its present value.

    The original may read a setting of the library's. Once that changes, serving sees another value, and
    leaves the call to the script.
    """
    default = heuristic({})
    if plain({"value": default}) == {"value": tuned_value}:
        return heuristic  # Its value may be a `tl.constexpr` or an enum.

    def tuned(arguments: Mapping[str, Any]) -> Any:
        value = heuristic(arguments)
        return tuned_value if value == default else value

    return tuned
