"""Finds functions in a user's file, and identifies the file by its syntax tree."""

import ast
import hashlib
from collections.abc import Iterator


def tree_digest(tree: ast.Module) -> str:
    """Return a digest of a file's code that does not depend on its comments or its layout."""
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:24]


def find_function(tree: ast.Module, qualified_name: str) -> ast.FunctionDef | None:
    """Return a function's definition, or None unless it is defined just once, outside other functions."""
    definitions = [node for name, node in _definitions(tree, "") if name == qualified_name]
    return definitions[0] if len(definitions) == 1 else None


def _definitions(scope: ast.AST, prefix: str) -> Iterator[tuple[str, ast.FunctionDef]]:
    """Yield the functions and methods below a node with their qualified names. Functions are not entered."""
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.FunctionDef):
            yield prefix + node.name, node
        elif isinstance(node, ast.ClassDef):
            yield from _definitions(node, f"{prefix}{node.name}.")
        elif isinstance(node, ast.stmt) and not isinstance(node, ast.AsyncFunctionDef):
            yield from _definitions(node, prefix)
