"""Puts marked code in place of a host function's own, in this process. No file is changed.

A marked function asks for its block sizes as it starts: see `collectors.records.marks`. A file that is loaded
from now on is compiled with its marks. A function that exists already is found by its name, and given the
marked code. `late_marking.py` covers a module that is running now, and has yet to define its function.
"""

import gc
import os
import runpy
import sys
from collections.abc import Iterator, Mapping, Sequence
from importlib.machinery import SourceFileLoader
from types import CodeType, FunctionType, ModuleType
from typing import Any

from collectors.backends.host.params import answer_marked_functions
from collectors.records.marks import MarkedFunction
from collectors.source.marked_code import compile_marked, is_marked

MAX_WRAPPED_OBJECTS = 2000
"""How many objects are looked at, on the way from a name through its decorators to the function."""

_marked: list[MarkedFunction] = []
_current: set[CodeType] = set()
"""The code of the functions that have been dealt with since that list was set."""
_unmarked_code = SourceFileLoader.get_code


def mark_functions(functions: Sequence[MarkedFunction]) -> None:
    """Mark functions in the modules that are loaded, and in those to come. A later call replaces the list."""
    _marked[:] = functions
    _current.clear()
    if not functions:
        return
    answer_marked_functions()
    SourceFileLoader.get_code = _code_for_loader  # type: ignore[method-assign,assignment]
    runpy.compile = _compile_for_runpy  # type: ignore[attr-defined]
    for module in list(sys.modules.values()):
        if issubclass(type(module), ModuleType):  # Reading a lazy module's attributes would load it.
            mark_in(object.__getattribute__(module, "__dict__"))


def marks_in_file(path: str) -> list[MarkedFunction]:
    """Return the marked functions whose file has the same name as this one."""
    return [marked for marked in _marked if marked.file_name == os.path.basename(path)]


def marked_code(path: str) -> CodeType | None:
    """Return a file's code with its marks, or None if it has no marked function."""
    functions = marks_in_file(path)
    return compile_marked(path, functions) if functions else None


def mark_in(module_globals: Mapping[str, Any], path: str | None = None) -> bool:
    """Mark the functions that a module has defined so far. Return whether it has defined them all."""
    path = path or module_globals.get("__file__")
    if not isinstance(path, str):
        return True
    all_defined = True
    for marked in marks_in_file(path):
        function = _find_function(module_globals, marked.function)
        if function:
            give_marked_code(function)
        else:
            all_defined = False
    return all_defined


def give_marked_code(function: FunctionType) -> None:
    """Replace a function's code, if its file is one that has marks for it."""
    code = function.__code__
    if code in _current:
        return
    for inner in _nested_code(marked_code(code.co_filename)):
        if inner.co_qualname == code.co_qualname and is_marked(inner):
            function.__code__ = inner
    _current.add(function.__code__)


def _find_function(module_globals: Mapping[str, Any], qualified_name: str) -> FunctionType | None:
    """Follow a name through classes, and then through whatever its decorators made, to the plain function."""
    value: Any = None
    scope = module_globals
    for name in qualified_name.split("."):
        if name not in scope:
            return None
        value = scope[name]
        scope = vars(value) if isinstance(value, type) else {}
    queue = [value]
    for held in queue:
        if type(held) is FunctionType and held.__code__.co_qualname == qualified_name:
            return held
        if len(queue) < MAX_WRAPPED_OBJECTS:
            queue += _held_by(held)
    return None


def _held_by(wrapper: object) -> list[object]:
    """Return the objects that a decorator's result refers to, but not whole modules and classes."""
    if type(wrapper) is FunctionType:
        return [*(wrapper.__closure__ or ()), vars(wrapper)]
    if issubclass(type(wrapper), ModuleType | type):
        return []
    return gc.get_referents(wrapper)


def _nested_code(code: CodeType | None) -> Iterator[CodeType]:
    for constant in code.co_consts if code else ():
        if isinstance(constant, CodeType):
            yield constant
            yield from _nested_code(constant)


def _code_for_loader(loader: SourceFileLoader, name: str) -> CodeType | None:
    return marked_code(loader.path) or _unmarked_code(loader, name)


def _compile_for_runpy(source: bytes, path: str, mode: str) -> Any:
    """Stand in for `compile` in `runpy.run_path`, which goes around the loader."""
    return marked_code(os.fspath(path)) or compile(source, path, mode, dont_inherit=True)
