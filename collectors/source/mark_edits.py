"""Turns the marks of a host function into edits, after which the function uses tuned values.

A host function is the Python function that launches a kernel. A mark is a place where it sets a block size
or an option (see `collectors.records.marks`). The edited function starts by fetching a dictionary of tuned
values, here called `tuned`. Each mark then reads the dictionary, and falls back on what the user wrote:

    kind of mark            before                after
    expression              block = 32            block = tuned.get("BLOCK", 32)
    variable                if ...: block = 32    if ...: block = 32
                            else: block = 64      else: block = 64
                                                  block = tuned.get("BLOCK", block)
    variable, of a global   (nothing)             BLOCK = tuned.get("BLOCK", globals()['BLOCK'])
    keyword                 kernel[grid](x)       kernel[grid](x, and the tuned keywords)

`marked_code.py` compiles these edits in memory, for tuning and serving. `tuner export` writes them as a
patch. The two differ only in how they fetch the dictionary, and in how they pass keywords.
"""

import ast
import json
from collections.abc import Callable, Iterator, Sequence

from collectors.records.marks import Mark
from collectors.source.edits import Edit, end_of, start_of, text_between, wrapping
from collectors.source.syntax import first_statement
from collectors.source.syntax_edits import statement_after, statements_before

KeywordEdits = Callable[[ast.Call, Sequence[str]], list[Edit]]
"""Takes a launch and the names of tuned parameters, and returns the edits that pass those to the launch."""


def mark_edits(
    source: str,
    function: ast.FunctionDef,
    marks: Sequence[Mark],
    *,
    values_name: str,
    values_code: str,
    keyword_edits: KeywordEdits,
) -> list[Edit]:
    """Return the edits that make a function use tuned values at its marks.

    `values_code` is the expression that gives the dictionary, and `values_name` the variable that keeps it.
    """
    nodes = list(ast.walk(function))
    opening = [f"{values_name} = {values_code}"]
    names_by_expression: dict[ast.expr, str] = {}  # Of several marks on one expression, the last counts.
    names_by_launch: dict[ast.Call, list[str]] = {}
    assignments: list[tuple[ast.stmt, str]] = []
    for mark in marks:
        node = nodes[mark.node]
        if mark.kind == "expression" and isinstance(node, ast.expr):
            names_by_expression[node] = mark.name
        elif mark.kind == "keyword" and isinstance(node, ast.Call):
            names_by_launch.setdefault(node, []).append(mark.name)
        elif is_of_global(mark):
            opening.append(_assignment(mark, values_name, old_value=f"globals()[{mark.variable!r}]"))
        elif isinstance(node, ast.stmt):
            code = _assignment(mark, values_name, old_value=mark.variable)
            assignments += [(statement, code) for statement in _statements_to_follow(source, node)]

    # Several edits may insert text at one position. The edit of the innermost node must then come first.
    edits = [statements_before(source, first_statement(function), opening)]
    for expression, name in names_by_expression.items():
        edits += wrapping(expression, _lookup_start(values_name, name), ")")
    for launch, names in names_by_launch.items():
        edits += keyword_edits(launch, names)
    for statement, code in sorted(assignments, key=lambda assignment: -assignment[0].col_offset):
        edits.append(statement_after(source, statement, code))
    return edits


def is_of_global(mark: Mark) -> bool:
    """Return whether a mark is for a variable that the function reads and never assigns."""
    return mark.kind == "variable" and mark.node == 0


def tuned_or(values_name: str, name: str, fallback: str) -> str:
    """Return the code for a parameter's tuned value, or for the code `fallback` where it has none."""
    return f"{_lookup_start(values_name, name)}{fallback})"


def _lookup_start(values_name: str, name: str) -> str:
    return f"{values_name}.get({json.dumps(name, ensure_ascii=False)}, "


def _assignment(mark: Mark, values_name: str, old_value: str) -> str:
    """Return the statement that sets a marked variable.

    A global becomes a local, and a dictionary is copied, so that nothing outside the function changes.
    """
    if not mark.key:
        return f"{mark.variable} = {tuned_or(values_name, mark.name, old_value)}"
    entry = tuned_or(values_name, mark.name, f"{old_value}[{mark.key!r}]")
    return f"{mark.variable} = {{**{old_value}, {mark.key!r}: {entry}}}"


def _statements_to_follow(source: str, statement: ast.stmt) -> Iterator[ast.stmt]:
    """Yield the statement itself, or for an `elif` the last statement of each of its branches.

    A line below an `elif` would also run after the branches above it, which do not set the variable.
    """
    text = text_between(source, start_of(statement), end_of(statement))
    if not (isinstance(statement, ast.If) and text.startswith("elif")):
        yield statement
        return
    yield statement.body[-1]
    if statement.orelse:
        yield from _statements_to_follow(source, statement.orelse[-1])
