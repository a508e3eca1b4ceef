"""Answers questions about the syntax tree of a user's file: where a function is, and what names are new."""

import ast
import hashlib
from collections.abc import Iterator, Sequence

from collectors.source.edits import Unpatchable

DIGEST_LENGTH = 24
_MODULES_OF_NEW_CODE = ("torch", "triton")
"""The modules that code written into a user's file may use."""

_HOLDS_STATEMENTS = (ast.stmt, ast.ExceptHandler, ast.match_case)


def tree_digest(tree: ast.Module) -> str:
    """Return a digest of a file's code that does not depend on its comments or its layout."""
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:DIGEST_LENGTH]


def find_function(tree: ast.Module, qualified_name: str) -> ast.FunctionDef | None:
    """Return a function's definition, or None unless it is defined just once, outside other functions."""
    definitions = [node for name, node in _functions_in(tree, prefix="") if name == qualified_name]
    return definitions[0] if len(definitions) == 1 else None


def _functions_in(scope: ast.AST, prefix: str) -> Iterator[tuple[str, ast.FunctionDef]]:
    """Yield the functions and methods below a node with their qualified names. Functions are not entered."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _functions_in(node, f"{prefix}{node.name}.")
        elif isinstance(node, _HOLDS_STATEMENTS) and not isinstance(node, ast.AsyncFunctionDef):
            yield from _functions_in(node, prefix)


def only_function_named(tree: ast.Module, name: str) -> ast.FunctionDef:
    """Return the function with a plain name, at any depth.

    Unless there is just one, raise Unpatchable, whose text the caller puts after the function's name.
    """
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == name]
    if len(definitions) != 1:
        raise Unpatchable("its file does not define it exactly once")
    return definitions[0]


def launches_in(scope: ast.AST) -> list[ast.Call]:
    """Return the calls below a node that have the form of a kernel launch, `kernel[grid](...)`."""
    calls = [node for node in ast.walk(scope) if isinstance(node, ast.Call)]
    return [call for call in calls if isinstance(call.func, ast.Subscript)]


def launches_of(tree: ast.AST, kernel: str) -> list[ast.Call]:
    """Return the launches that name one kernel directly."""
    return [call for call in launches_in(tree) if ast.unparse(call.func).partition("[")[0] == kernel]


def last_name(expression: ast.expr) -> str:
    """Return the part of an expression after its last dot, such as `cdiv` for `triton.cdiv`."""
    return ast.unparse(expression).rpartition(".")[2]


def parameter_names(function: ast.FunctionDef | ast.Lambda) -> list[str]:
    """Return the names of a function's parameters, of every kind."""
    return [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]


def first_statement(function: ast.FunctionDef) -> ast.stmt:
    """Return the first statement of a function's body, below any docstring."""
    has_docstring = ast.get_docstring(function) is not None
    return function.body[1] if has_docstring else function.body[0]


def first_line(statement: ast.stmt) -> int:
    """Return the line on which a statement starts, counting any decorators as part of it."""
    decorators = getattr(statement, "decorator_list", ())
    return min(node.lineno for node in (statement, *decorators))


def unused_name(tree: ast.Module, wanted: str) -> str:
    """Return the wanted name, with as many underscores added as make it new to the file."""
    taken: set[object] = set()
    for node in ast.walk(tree):
        taken.update(getattr(node, field, None) for field in ("id", "name", "asname", "arg"))
    while wanted in taken:
        wanted += "_"
    return wanted


def missing_imports(tree: ast.Module, new_lines: Sequence[str]) -> list[str]:
    """Return an `import` statement for each module that the new lines use and the file does not import."""
    imported: set[str] = set()
    for statement in tree.body:
        if isinstance(statement, ast.Import):
            imported.update(alias.name.partition(".")[0] for alias in statement.names if not alias.asname)
    new_code = "\n".join(new_lines)
    used = [module for module in _MODULES_OF_NEW_CODE if f"{module}." in new_code]
    return [f"import {module}" for module in used if module not in imported]
