"""Splits a module into its top-level definitions, and builds a new module from those that a name needs.

`tuner optimize` uses this to lift a kernel out of a user's file with its imports and helpers, and to keep
only the useful part of a language model's reply. A definition's text is copied, and never changed here.
"""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from collectors.source.edits import end_of
from collectors.source.syntax import first_line, parameter_names

_DEFINING_STATEMENTS = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)


@dataclass(frozen=True)
class Definition:
    """A top-level statement that gives names their values: a function, class, import or assignment."""

    node: ast.stmt
    text: str
    """The statement's whole lines, with its decorators and the comments just above it."""

    @property
    def names(self) -> set[str]:
        """The names that the statement defines."""
        return set(bound_names(self.node))

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def definitions(source: str) -> list[Definition]:
    """Return a module's definitions in order. A `try` or an `if` that only defines names counts as one."""
    lines = source.split("\n")
    statements = filter(_only_defines, ast.parse(source).body)
    return [Definition(statement, _text_of(statement, lines)) for statement in statements]


def _only_defines(node: ast.AST) -> bool:
    if isinstance(node, ast.If) and "__name__" in used_names(node.test):
        return False
    if isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
        parts = [part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.expr | ast.Pass)]
        return all(map(_only_defines, parts))
    return isinstance(node, _DEFINING_STATEMENTS)


def _text_of(statement: ast.stmt, lines: Sequence[str]) -> str:
    """Return a statement's lines with the comments above, or just its code if it shares a line."""
    end = end_of(statement)
    after_statement = lines[end.line - 1].encode()[end.column :]
    if statement.col_offset or after_statement.startswith(b";"):
        return ast.unparse(statement)
    start_index = first_line(statement) - 1
    while start_index and lines[start_index - 1].startswith("# "):
        start_index -= 1
    return "\n".join(lines[start_index : end.line])


def bound_names(node: ast.AST) -> Iterator[str]:
    """Yield a name for each binding that a node makes in the scope around it, so a name may repeat."""
    if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
        yield node.name
    elif isinstance(node, ast.alias):
        yield node.asname or node.name.partition(".")[0]
    elif isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
        yield node.id
    elif not isinstance(node, ast.Lambda | ast.comprehension):
        for child in ast.iter_child_nodes(node):
            yield from bound_names(child)


def used_names(node: ast.AST) -> set[str]:
    """Return the names that a node reads from the scope around it."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    used: set[str] = set()
    for child in ast.iter_child_nodes(node):
        used |= used_names(child)
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        used -= _local_names(node)
        # Default values, annotations and decorators are evaluated outside the function.
        for outer_part in (node.args, *getattr(node, "decorator_list", ())):
            used |= used_names(outer_part)
    for generator in getattr(node, "generators", ()):
        used -= set(bound_names(generator.target))
    return used


def _local_names(function: ast.FunctionDef | ast.Lambda) -> set[str]:
    names = set(parameter_names(function))
    if isinstance(function, ast.FunctionDef):
        for statement in function.body:
            names.update(bound_names(statement))
    return names


def needed_definitions(available: Sequence[Definition], names: Iterable[str]) -> list[Definition]:
    """Return the definitions of some names, and of all that those use in turn, in their original order."""
    wanted_names = set(names)
    chosen: list[Definition] = []
    while True:
        further = [part for part in available if part.names & wanted_names and part not in chosen]
        if not further:
            return [part for part in available if part in chosen]
        chosen += further
        for part in further:
            wanted_names |= used_names(part.node)


def module_text(parts: Sequence[Definition]) -> str:
    """Join definitions into a module, with the imports first and with no text repeated."""
    imports = dict.fromkeys(part.text for part in parts if part.is_import)
    blocks = list(dict.fromkeys(part.text for part in parts if not part.is_import))
    if imports:
        blocks.insert(0, "\n".join(imports))
    return "\n\n\n".join(blocks) + "\n"
