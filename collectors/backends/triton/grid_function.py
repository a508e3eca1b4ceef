"""Reads and replaces the variables that a grid function takes from around it.

In `lambda meta: (cdiv(n, meta["BLOCK"]),)`, `n` is such a variable. It is one of the call's sizes, and the
script may rebind it after the launch.
"""

import builtins
import operator
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from types import CellType, CodeType, FunctionType
from typing import Any, TypeAlias

Grid: TypeAlias = Any
"""A tuple of sizes, or a function from a kernel's arguments to such a tuple."""
_Change = Callable[[str, Any], Any]


def three_axes(sizes: Iterable[Any]) -> tuple[int, ...]:
    """Return a grid's sizes as plain integers, with 1 for each axis that it leaves out."""
    return (*map(operator.index, sizes), 1, 1)[:3]


def grid_for(grid: Grid, arguments: Mapping[str, Any]) -> tuple[int, ...]:
    """Return the three sizes that a grid, or a grid function, gives for a kernel's arguments by name."""
    return three_axes(grid(dict(arguments)) if callable(grid) else grid)


def variables_of(grid: Grid) -> dict[str, Any]:
    """Return a grid function's globals, closure and defaults by name. Only a plain function has any."""
    variables: dict[str, Any] = {}
    with_variables(grid, variables.setdefault)
    return variables


def with_variables(grid: Grid, change: _Change) -> Grid:
    """Copy a grid function so that each of its variables is fixed at `change(name, value)`."""
    if not isinstance(grid, FunctionType):
        return grid
    copy = FunctionType(
        grid.__code__,
        _changed_globals(grid, change),
        closure=_changed_closure(grid, change),
        argdefs=_changed_defaults(grid, change),
    )
    copy.__kwdefaults__ = {name: change(name, value) for name, value in (grid.__kwdefaults__ or {}).items()}
    return copy


def _changed_globals(function: FunctionType, change: _Change) -> dict[str, Any]:
    scope = function.__globals__
    used = sorted(_names_in(function.__code__) & scope.keys())
    return {"__builtins__": builtins} | {name: change(name, scope[name]) for name in used}


def _changed_closure(function: FunctionType, change: _Change) -> tuple[CellType, ...]:
    cells = list(function.__closure__ or ())
    for index, name in enumerate(function.__code__.co_freevars):
        with suppress(ValueError):  # The variable is not yet assigned.
            cells[index] = CellType(change(name, cells[index].cell_contents))
    return tuple(cells)


def _changed_defaults(function: FunctionType, change: _Change) -> tuple[Any, ...]:
    defaults = function.__defaults__ or ()
    code = function.__code__
    names = code.co_varnames[code.co_argcount - len(defaults) : code.co_argcount]
    return tuple(map(change, names, defaults))


def _names_in(code: CodeType) -> set[str]:
    """Return the global and attribute names that some code uses, its inner functions included."""
    inner = [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return set(code.co_names).union(*map(_names_in, inner))
