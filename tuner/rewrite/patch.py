"""Puts a rewrite into the user's file, as a diff."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path

from collectors.errors import InputError
from collectors.records.extraction import Extraction
from collectors.source.edits import Edit
from tuner.export.patch import edited, is_utf8
from tuner.rewrite.checks.definitions import (
    Definition,
    bound_names,
    definitions,
    first_line,
    module_text,
    needed,
    used_names,
)


def read_patchable(file: str) -> bytes:
    if not is_utf8(content := Path(file).read_bytes()):
        raise InputError(f"{file} is not UTF-8, so it cannot be patched. Save it as UTF-8.")
    return content


def patched(content: bytes, extraction: Extraction, module: str) -> bytes:
    """The launch becomes a call. What only it used goes, and new names that are taken get a suffix."""
    tree = ast.parse(content)
    [launch] = (
        node for node in ast.walk(tree) if isinstance(node, ast.Expr) and _span(node) == extraction.statement
    )
    content = edited(content, [Edit(launch, extraction.call)])
    old = {name for own in definitions(extraction.source) if not own.is_import for name in own.names}
    while unused := next(_unused(ast.parse(content), old, extraction), None):
        content = _without(content, unused)
    tree = ast.parse(content)
    at = next(node for node in tree.body if extraction.function in _loaded(node))
    theirs = [
        own
        for own in definitions(content.decode("utf-8-sig").replace("\r\n", "\n"))
        if own.node.lineno < at.lineno
    ]
    parts = _new_parts(module, {*bound_names(tree)}, theirs, extraction.function)
    imports, last = [own for own in parts if own.is_import], [own for own in theirs if own.is_import][-1:]
    rest = [own for own in parts if not (own.is_import and last)]
    edits = [
        Edit(
            ast.Pass(lineno=first_line(at), col_offset=0, end_lineno=first_line(at), end_col_offset=0),
            f"{module_text(rest)}\n\n",
        )
    ]
    edits += [Edit(own.node, f"\n{module_text(imports).strip()}", follows=True) for own in last if imports]
    return edited(content, edits)


def _span(node: ast.stmt) -> tuple[int | None, ...]:
    return node.lineno, node.col_offset, node.end_lineno, node.end_col_offset


def _loaded(tree: ast.AST) -> set[str]:
    return {
        node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load)
    }


def _unused(tree: ast.Module, old: set[str], extraction: Extraction) -> Iterator[ast.stmt]:
    """Variables that moved into the function. In the script, which no one imports, the old kernel too."""
    scopes = [
        node
        for node in ast.walk(tree)
        if isinstance(node, ast.FunctionDef) and extraction.function in _loaded(node)
    ]
    places: list[tuple[ast.Module | ast.FunctionDef, set[str]]] = [(own, set()) for own in scopes[-1:]]
    for scope, names in (*places, *[(tree, old)] * (extraction.file == extraction.script)):
        unused, lines = names.union(extraction.moved) - _loaded(scope), Counter[int]()
        lines.update(line for node in scope.body for line in {node.lineno, node.end_lineno or 0})
        for node in (node for node in scope.body if isinstance(node, ast.Assign | ast.FunctionDef)):
            if (
                set() < {*bound_names(node)} <= unused
                and lines[node.lineno] == lines[node.end_lineno or 0] == 1
            ):
                yield node


def _without(content: bytes, node: ast.stmt) -> bytes:
    lines, start, end = content.splitlines(keepends=True), first_line(node) - 1, node.end_lineno or 0
    while isinstance(node, ast.FunctionDef) and end < len(lines) and not lines[end].strip():
        end += 1
    return b"".join([*lines[:start], *lines[end:]])


def _new_parts(module: str, taken: set[str], theirs: Sequence[Definition], function: str) -> list[Definition]:
    """The module's definitions that the file lacks."""
    present = {ast.dump(own.node) for own in theirs}
    while True:
        parts = [own for own in needed(definitions(module), [function]) if ast.dump(own.node) not in present]
        clashes = sorted(name for own in parts if not own.is_import for name in own.names & taken)
        if not clashes:
            return parts
        module = _renamed(module, clashes[0], f"{clashes[0]}_new")


def _renamed(module: str, old: str, new: str) -> str:
    """A function's own variable of that name is left alone."""
    edits = []
    for node in ast.parse(module).body:
        if old in used_names(node) | {*bound_names(node)}:
            edits += [Edit(own, new) for own in ast.walk(node) if isinstance(own, ast.Name) and own.id == old]
    return re.sub(rf"(?m)^(def|class) {old}\b", rf"\1 {new}", edited(module.encode(), edits).decode())
