"""Changes to a file's source that leave the rest of its text as it is."""

import ast
from collections.abc import Mapping, Sequence
from dataclasses import dataclass


@dataclass(frozen=True)
class Edit:
    node: ast.expr | ast.stmt
    text: str
    follows: bool = False
    """Whether the text goes after the node, rather than in its place."""
    precedes: bool = False


class Unpatchable(Exception):
    """Its text says why, as in "it has no plain launch in its file"."""


def definition_of(tree: ast.Module, name: str) -> ast.FunctionDef:
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == name]
    if len(definitions) != 1:
        raise Unpatchable("its file does not define it exactly once")
    return definitions[0]


def keywords_edit(call: ast.Call, values: Mapping[str, str]) -> Edit:
    """Add keyword arguments, given as code, after a call's last argument."""
    last = call.keywords[-1].value if call.keywords else call.args[-1]
    return Edit(last, "".join(f", {name}={code}" for name, code in values.items()), follows=True)


def unused_name(tree: ast.Module, wanted: str) -> str:
    taken = {getattr(node, field, None) for node in ast.walk(tree) for field in ("id", "name", "arg")}
    while wanted in taken:
        wanted += "_"
    return wanted


def missing_imports(tree: ast.Module, lines: Sequence[str]) -> list[str]:
    """Return the statements that import the modules which some new lines use and the file does not have."""
    imports = (alias for node in tree.body if isinstance(node, ast.Import) for alias in node.names)
    imported = {alias.name.partition(".")[0] for alias in imports if not alias.asname}
    needed = (module for module in ("torch", "triton") if any(f"{module}." in line for line in lines))
    return [f"import {module}" for module in needed if module not in imported]
