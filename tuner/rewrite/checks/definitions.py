"""A module's top-level definitions, and which of them a name needs."""

import ast
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

_DEFINING = (ast.FunctionDef, ast.ClassDef, ast.Import, ast.ImportFrom, ast.Assign, ast.AnnAssign)


@dataclass(frozen=True)
class Definition:
    node: ast.stmt
    text: str
    """Its whole lines, with decorators and the comments just above."""

    @property
    def names(self) -> set[str]:
        return set(bound_names(self.node))

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)


def first_line(node: ast.stmt) -> int:
    return min(part.lineno for part in (node, *getattr(node, "decorator_list", ())))


def definitions(source: str) -> list[Definition]:
    """Other statements are left out, but for a `try` or an `if` that only defines."""
    lines, found = source.split("\n"), []
    for node in filter(_only_defines, ast.parse(source).body):
        start = first_line(node) - 1
        while start and lines[start - 1].startswith("# "):
            start -= 1
        text = "\n".join(lines[start : node.end_lineno])
        shares_line = (
            node.col_offset or lines[(node.end_lineno or 1) - 1].encode()[node.end_col_offset :][:1] == b";"
        )
        found.append(Definition(node, ast.unparse(node) if shares_line else text))
    return found


def _only_defines(node: ast.AST) -> bool:
    if isinstance(node, ast.If) and "__name__" in used_names(node.test):
        return False
    if isinstance(node, ast.If | ast.Try | ast.ExceptHandler):
        inner = (part for part in ast.iter_child_nodes(node) if not isinstance(part, ast.expr | ast.Pass))
        return all(map(_only_defines, inner))
    return isinstance(node, _DEFINING)


def bound_names(node: ast.AST) -> Iterator[str]:
    """Each binding in the node's own scope, so a name may repeat."""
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
    """The names that it takes from the scope around it."""
    if isinstance(node, ast.Name):
        return {node.id} if isinstance(node.ctx, ast.Load) else set()
    used = set[str]().union(*map(used_names, ast.iter_child_nodes(node)))
    if isinstance(node, ast.FunctionDef | ast.Lambda):
        body = node.body if isinstance(node.body, list) else []
        own = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
        outside = map(used_names, (node.args, *getattr(node, "decorator_list", ())))
        return (used - own.union(*map(bound_names, body))).union(*outside)
    return used.difference(*(bound_names(part.target) for part in getattr(node, "generators", ())))


def needed(known: Sequence[Definition], names: Iterable[str]) -> list[Definition]:
    """Those that define these names, and all that they use in turn, in their order."""
    wanted, found = set(names), list[Definition]()
    while more := [own for own in known if own.names & wanted and own not in found]:
        found += more
        wanted = wanted.union(*(used_names(own.node) for own in more))
    return [own for own in known if own in found]


def module_text(parts: Iterable[Definition]) -> str:
    parts = list(parts)
    imports = "\n".join(dict.fromkeys(part.text for part in parts if part.is_import))
    rest = dict.fromkeys(part.text for part in parts if not part.is_import)
    return "\n\n\n".join(filter(None, [imports, *rest])) + "\n"
