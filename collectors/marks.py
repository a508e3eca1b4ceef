"""Where a host function sets the values that are tuned with it, as if `tuner.param` stood there."""

import ast
import hashlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Caller:
    """The function and the line from which a kernel is launched."""

    file: str
    function: str
    line: int
    takes_tensors: bool


@dataclass(frozen=True)
class Mark:
    name: str
    """The parameter, which is named after the kernel's."""
    kind: Literal["expression", "keyword", "variable"]
    """The value replaces an expression, is added to a launch, or is assigned after a statement."""
    node: int
    """That expression, launch or statement, by its place in `ast.walk` of the function. 0 is the function."""
    variable: str = ""
    key: str = ""
    """If the variable is a dictionary, the entry to assign."""


@dataclass(frozen=True)
class MarkedFunction:
    file_name: str
    tree_digest: str
    """With `file_name`, it finds the file wherever that is installed. Comments and layout may differ."""
    function: str
    kernel: str
    marks: tuple[Mark, ...]


def tree_digest(tree: ast.Module) -> str:
    return hashlib.sha256(ast.unparse(tree).encode()).hexdigest()[:24]


def find_function(tree: ast.Module, qualified_name: str) -> ast.FunctionDef | None:
    """None unless it is defined just once, and not inside another function."""

    def definitions(scope: ast.AST, prefix: str) -> Iterator[tuple[str, ast.FunctionDef]]:
        for node in ast.iter_child_nodes(scope):
            if isinstance(node, ast.FunctionDef):
                yield prefix + node.name, node
            elif isinstance(node, ast.stmt) and not isinstance(node, ast.AsyncFunctionDef):
                yield from definitions(
                    node, f"{prefix}{node.name}." if isinstance(node, ast.ClassDef) else prefix
                )

    found = [node for name, node in definitions(tree, "") if name == qualified_name]
    return found[0] if len(found) == 1 else None
