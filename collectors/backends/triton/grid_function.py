"""Reads and replaces the variables that a grid function takes from around it."""

import builtins
import types
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def variables_of(function: Any) -> dict[str, Any]:
    """Its globals, its closure and its defaults, by name. Anything but a plain function has none."""
    found: dict[str, Any] = {}
    with_variables(function, found.setdefault)
    return found


def with_variables(function: Any, change: Callable[[str, Any], Any]) -> Any:
    """A copy that sees `change(name, value)` for each variable, even if the script goes on to rebind it."""
    if not isinstance(function, types.FunctionType):
        return function
    code, scope = function.__code__, function.__globals__
    used = sorted(_names_in(code) & scope.keys())
    names = {"__builtins__": builtins} | {name: change(name, scope[name]) for name in used}
    cells = list(function.__closure__ or ())
    for index, name in enumerate(code.co_freevars):
        with suppress(ValueError):  # Not yet assigned.
            cells[index] = types.CellType(change(name, cells[index].cell_contents))
    given = function.__defaults__ or ()
    defaults = tuple(map(change, code.co_varnames[code.co_argcount - len(given) : code.co_argcount], given))
    changed = types.FunctionType(code, names, None, defaults, tuple(cells))
    changed.__kwdefaults__ = {
        name: change(name, value) for name, value in (function.__kwdefaults__ or {}).items()
    }
    return changed


def _names_in(code: types.CodeType) -> set[str]:
    inner = (constant for constant in code.co_consts if isinstance(constant, types.CodeType))
    return set(code.co_names).union(*map(_names_in, inner))
