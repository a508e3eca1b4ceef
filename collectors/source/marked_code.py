"""Compiles a user's file so that its marked functions ask for their values. No file is changed."""

import ast
from collections.abc import Sequence
from contextlib import suppress
from types import CodeType
from typing import Any

from collectors.records.marks import Mark, MarkedFunction
from collectors.source.syntax import find_function, tree_digest
from collectors.source.text import read_source

ASK_FOR_MARKED = "tuner_marked_values"
"""The attribute of `sys` that a marked function calls first, with the names of its parameters."""
_VALUES = "tuner_marked_values"
"""The local variable in which it keeps the answer."""


def compile_marked(path: str, functions: Sequence[MarkedFunction]) -> CodeType | None:
    """Return a file's code with these functions marked, or None if they belong to another file."""
    with suppress(SyntaxError):
        tree = ast.parse(read_source(path))
        digest = tree_digest(tree)
        by_name = {marked.function: marked for marked in functions if marked.tree_digest == digest}
        for name, marked in by_name.items():
            if definition := find_function(tree, name):
                _rewrite(definition, marked.marks)
        if by_name:
            return compile(ast.fix_missing_locations(tree), path, "exec", dont_inherit=True)
    return None


def is_marked(function: CodeType) -> bool:
    """Return whether a function's code asks for its values."""
    return ASK_FOR_MARKED in function.co_names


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
