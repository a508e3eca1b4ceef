"""Makes marked host functions ask for their values, by compiling them anew. No file is changed."""

import ast
import gc
import os
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from importlib.machinery import SourceFileLoader
from types import CodeType, FrameType, FunctionType
from typing import Any

from collectors.backends.host.params import ASK_FOR_MARKED
from collectors.records.marks import Mark, MarkedFunction
from collectors.runtime import triton_api
from collectors.source.syntax import find_function, tree_digest
from collectors.source.text import read_source

_VALUES = "tuner_marked_values"
_marked: list[MarkedFunction] = []
_plain_code = SourceFileLoader.get_code


def mark_functions(functions: Sequence[MarkedFunction]) -> None:
    """In modules that are loaded already, in those that are running now, and in those still to come."""
    _marked[:] = functions
    if not functions:
        return
    SourceFileLoader.get_code = _get_code  # type: ignore[method-assign,assignment]
    _replace_code()
    _watch_running_modules()
    triton_api.on_kernel_definition(_watch_running_modules)  # `runpy` and `exec` go around the loader.


def _watch_running_modules() -> None:
    for frame in _callers(sys._getframe()):
        code = frame.f_code
        unwatched = code.co_name == "<module>" and not frame.f_trace
        if (
            unwatched
            and marked_code(code.co_filename)
            and not any(_VALUES in inner.co_varnames for inner in _nested(code))
        ):
            _replace_once_defined(frame)


def marked_code(path: str) -> CodeType | None:
    """A file's code, if it has a marked function."""
    if not (named := [marked for marked in _marked if marked.file_name == os.path.basename(path)]):
        return None
    with suppress(SyntaxError):
        digest = tree_digest(tree := ast.parse(read_source(path)))
        own = {marked.function: marked for marked in named if marked.tree_digest == digest}
        for name, marked in own.items():
            if definition := find_function(tree, name):
                _rewrite(definition, marked.marks)
        return compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True) if own else None
    return None


def _get_code(loader: SourceFileLoader, name: str) -> CodeType | None:
    return marked_code(loader.path) or _plain_code(loader, name)


def _replace_code() -> None:
    """In every function that exists, whatever has wrapped it."""
    names = {marked.function for marked in _marked}
    for function in gc.get_objects():
        if type(function) is FunctionType and (name := function.__code__.co_qualname) in names:
            module = marked_code(function.__code__.co_filename)
            for code in (code for code in _nested(module) if code.co_qualname == name):
                function.__code__ = code


def _nested(code: CodeType | None) -> Iterator[CodeType]:
    for inner in code.co_consts if code else ():
        if isinstance(inner, CodeType):
            yield from (inner, *_nested(inner))


def _replace_once_defined(module: FrameType) -> None:
    """Follow a running module line by line, until it is past its marked functions. A debugger comes first."""
    tree, file_name = ast.parse(read_source(path := module.f_code.co_filename)), os.path.basename(path)
    definitions = [
        find_function(tree, marked.function) for marked in _marked if marked.file_name == file_name
    ]
    holders = (top for top in tree.body if any(node in definitions for node in ast.walk(top)))
    ends = [end for top in holders if (end := top.end_lineno or 0) >= module.f_lineno]

    def on_line(frame: FrameType, event: str, _: Any) -> Any:
        if event == "return" or frame.f_lineno > ends[0]:
            _replace_code()
            ends[:] = [end for end in ends if end >= frame.f_lineno and event != "return"]
        if ends:
            return on_line
        frame.f_trace = None
        if not any(caller.f_trace for caller in _callers(frame)):
            sys.settrace(None)
        return None

    if ends and sys.gettrace() in (None, _ignore_call):
        module.f_trace = on_line
        sys.settrace(_ignore_call)


def _callers(frame: FrameType) -> Iterator[FrameType]:
    while frame.f_back:
        yield (frame := frame.f_back)


def _ignore_call(*_: Any) -> None:
    pass


def _rewrite(function: ast.FunctionDef, marks: Sequence[Mark]) -> None:
    nodes = list(ast.walk(function))
    replacements: dict[ast.AST, ast.AST] = {}
    followers: dict[ast.AST, list[ast.stmt]] = {}
    for mark in marks:
        node = nodes[mark.node]
        if mark.kind == "expression" and isinstance(node, ast.expr):
            replacements[node] = _chosen(mark.name, node)
        elif mark.kind == "variable":
            followers.setdefault(node, []).append(_assignment(mark, is_global=node is function))

    class Rewriter(ast.NodeTransformer):
        def visit(self, node: ast.AST) -> Any:
            self.generic_visit(node)
            added = [mark.name for mark in marks if mark.kind == "keyword" and nodes[mark.node] is node]
            if added and isinstance(node, ast.Call):
                _add_keywords(node, added)
            placed = [ast.copy_location(statement, node) for statement in followers.get(node, ())]
            return [node, *placed] if placed else replacements.get(node, node)

    Rewriter().generic_visit(function)
    names = tuple(dict.fromkeys(mark.name for mark in marks))
    opening = [
        *_parsed(f"{_VALUES} = __import__('sys').{ASK_FOR_MARKED}({names!r})"),
        *followers.get(function, ()),
    ]
    start = ast.get_docstring(function) is not None
    function.body[start:start] = [ast.copy_location(statement, function) for statement in opening]


def _parsed(source: str) -> list[ast.stmt]:
    """With no positions, so that each node takes those of its parent, and tracebacks stay right."""
    statements = ast.parse(source).body
    for node in (node for statement in statements for node in ast.walk(statement)):
        for position in node._attributes:
            delattr(node, position)
    return statements


def _chosen(name: str, own: ast.expr) -> ast.expr:
    lookup = ast.Attribute(ast.Name(_VALUES, ast.Load()), "get", ast.Load())
    return ast.copy_location(ast.Call(lookup, [ast.Constant(name), own], []), own)


def _assignment(mark: Mark, is_global: bool) -> ast.stmt:
    """A global becomes a local, and a dictionary is copied, so that nothing outside the function changes."""
    variable = ast.Name(mark.variable).id
    own = f"globals()[{variable!r}]" if is_global else variable
    if mark.key:
        value = f"{{**{own}, {mark.key!r}: {_VALUES}.get({mark.name!r}, {own}[{mark.key!r}])}}"
    else:
        value = f"{_VALUES}.get({mark.name!r}, {own})"
    return _parsed(f"{variable} = {value}")[0]


def _add_keywords(call: ast.Call, names: Sequence[str]) -> None:
    """All keywords become one dictionary, since a `**` among them may hold one of these names already."""
    [chosen] = _parsed(f"{{name: value for name, value in {_VALUES}.items() if name in {tuple(names)!r}}}")
    assert isinstance(chosen, ast.Expr)
    keys = [ast.Constant(keyword.arg) if keyword.arg else None for keyword in call.keywords]
    merged = ast.Dict([*keys, None], [*(keyword.value for keyword in call.keywords), chosen.value])
    call.keywords = [ast.keyword(None, merged)]
