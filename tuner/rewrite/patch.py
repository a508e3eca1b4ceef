"""Puts a rewrite of a kernel into the content of the user's file, from which `tuner optimize` makes a diff.

The extraction describes one launch that was lifted out of the file as a module with a launching function. A
rewrite is a new version of that module. It is put back in three steps, each a round of edits:

1. The launch statement becomes a call of the launching function.
2. Definitions that only the old launch used are removed.
3. The rewrite's definitions that the file lacks are added above the call. A name that is taken gets a suffix.
"""

import ast
from collections import Counter
from collections.abc import Collection, Sequence
from pathlib import Path

from collectors.errors import InputError
from collectors.records.extraction import Extraction
from collectors.source.definitions import (
    Definition,
    bound_names,
    definitions,
    module_text,
    needed_definitions,
    used_names,
)
from collectors.source.edits import (
    Edit,
    apply_edits,
    apply_edits_to_text,
    end_of,
    insertion,
    is_utf8,
    line_deletion,
    replacement,
    start_of,
)
from collectors.source.syntax import first_line
from collectors.source.syntax_edits import definition_renamed, lines_above

_SUFFIX_FOR_TAKEN_NAMES = "_new"


def read_patchable(file: str) -> bytes:
    """Return a file's content. Raises InputError if it is in an encoding that cannot be patched."""
    content = Path(file).read_bytes()
    if not is_utf8(content):
        raise InputError(f"{file} is not UTF-8, so it cannot be patched. Save it as UTF-8.")
    return content


def patched(content: bytes, extraction: Extraction, rewrite: str) -> bytes:
    """Return the user's file with a rewrite in the place of the extracted launch."""
    statements = [node for node in ast.walk(ast.parse(content)) if isinstance(node, ast.Expr)]
    [launch] = [node for node in statements if (*start_of(node), *end_of(node)) == extraction.statement]
    content = apply_edits(content, [replacement(launch, extraction.call)])
    # Removing one definition can leave others unused, so this is repeated.
    while unused := _unused_definition(ast.parse(content), extraction):
        content = apply_edits(content, [_removal(content, unused)])
    return apply_edits(content, _addition_edits(content, rewrite, extraction.function))


def _unused_definition(tree: ast.Module, extraction: Extraction) -> ast.stmt | None:
    """Return a statement that only the old launch needed, if one is left.

    That is an assignment which moved into the launching function. In the script itself, which no other module
    imports, it may also be the old kernel or a helper of it.
    """
    functions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)]
    callers = [function for function in functions if extraction.function in _names_read(function)]
    if callers and (statement := _unused_in(callers[-1], extraction.moved)):
        return statement
    if extraction.file != extraction.script:
        return None
    removable_names = set(extraction.moved)
    for definition in definitions(extraction.source):
        if not definition.is_import:
            removable_names |= definition.names
    return _unused_in(tree, removable_names)


def _unused_in(scope: ast.Module | ast.FunctionDef, removable_names: Collection[str]) -> ast.stmt | None:
    """Return a statement that has its lines to itself, and defines only removable names that are not read."""
    unused_names = set(removable_names) - _names_read(scope)
    statements_by_line: Counter[int] = Counter()
    for statement in scope.body:
        statements_by_line.update({statement.lineno, end_of(statement).line})
    for statement in scope.body:
        if not isinstance(statement, ast.Assign | ast.FunctionDef):
            continue
        names = set(bound_names(statement))
        shares_line = (
            max(statements_by_line[statement.lineno], statements_by_line[end_of(statement).line]) > 1
        )
        if names and names <= unused_names and not shares_line:
            return statement
    return None


def _names_read(tree: ast.AST) -> set[str]:
    """Return every name that is read anywhere below a node, in whatever scope."""
    names = [node for node in ast.walk(tree) if isinstance(node, ast.Name)]
    return {name.id for name in names if isinstance(name.ctx, ast.Load)}


def _removal(content: bytes, statement: ast.stmt) -> Edit:
    """Delete a statement's lines. A function takes the blank lines below it along."""
    last_line = end_of(statement).line
    if isinstance(statement, ast.FunctionDef):
        for line in content.splitlines()[last_line:]:
            if line.strip():
                break
            last_line += 1
    return line_deletion(first_line(statement), last_line)


def _addition_edits(content: bytes, rewrite: str, function: str) -> list[Edit]:
    """Add a rewrite's definitions above the top-level statement that calls its launching function."""
    source = content.decode("utf-8-sig").replace("\r\n", "\n")
    tree = ast.parse(source)
    caller = next(statement for statement in tree.body if function in _names_read(statement))
    above_caller = [
        definition for definition in definitions(source) if definition.node.lineno < caller.lineno
    ]
    new_parts = _missing_definitions(rewrite, function, above_caller, taken_names=set(bound_names(tree)))

    edits = []
    file_imports = [definition for definition in above_caller if definition.is_import]
    new_imports = [part for part in new_parts if part.is_import]
    if file_imports and new_imports:  # The new imports join the file's.
        edits.append(insertion(end_of(file_imports[-1].node), f"\n{module_text(new_imports).strip()}"))
        new_parts = [part for part in new_parts if not part.is_import]
    edits.append(lines_above(caller, f"{module_text(new_parts)}\n\n"))
    return edits


def _missing_definitions(
    rewrite: str, function: str, present: Sequence[Definition], taken_names: set[str]
) -> list[Definition]:
    """Return the definitions that a rewrite's function needs and the file lacks, renamed where they clash.

    A renaming changes the definitions that use the name, which may make those clash in turn.
    """
    present_code = {ast.dump(definition.node) for definition in present}
    while True:
        needed = needed_definitions(definitions(rewrite), [function])
        missing = [part for part in needed if ast.dump(part.node) not in present_code]
        clashes = {name for part in missing if not part.is_import for name in part.names & taken_names}
        if not clashes:
            return missing
        name = min(clashes)
        rewrite = apply_edits_to_text(rewrite, _renaming_edits(rewrite, name, name + _SUFFIX_FOR_TAKEN_NAMES))


def _renaming_edits(module: str, old_name: str, new_name: str) -> list[Edit]:
    """Rename a top-level name. A function that has a local variable of that name is left alone."""
    edits = []
    for statement in ast.parse(module).body:
        defines_name = old_name in bound_names(statement)
        if not (defines_name or old_name in used_names(statement)):
            continue
        for node in ast.walk(statement):
            if isinstance(node, ast.Name) and node.id == old_name:
                edits.append(replacement(node, new_name))
            elif defines_name and isinstance(node, ast.FunctionDef | ast.ClassDef) and node.name == old_name:
                edits.append(definition_renamed(module, node, new_name))
    return edits
