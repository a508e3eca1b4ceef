"""Makes the edits that add statements, definitions and arguments to Python source.

A syntax tree does not show indentation, semicolons, brackets or comments, so these functions also read the
text around a node. Each returns `Edit` records, which `edits.apply_edits` applies.
"""

import ast
import re
from collections.abc import Mapping, Sequence

from collectors.source.edits import Edit, Position, end_of, insertion, text_between
from collectors.source.syntax import first_line


def lines_above(statement: ast.stmt, text: str) -> Edit:
    """Add whole lines above a statement, and above any decorators that it has."""
    return insertion(Position(first_line(statement), 0), text)


def lines_below(source: str, statement: ast.stmt, lines: Sequence[str]) -> Edit:
    """Add lines, already indented, below a statement. A comment on its last line stays on that line."""
    last_line = end_of(statement).line
    length_bytes = len(source.encode().splitlines()[last_line - 1])
    return insertion(Position(last_line, length_bytes), "".join(f"\n{line}" for line in lines))


def statements_before(source: str, statement: ast.stmt, new_statements: Sequence[str]) -> Edit:
    """Add one-line statements before a statement, in its block."""
    separator = _separator(source, statement)
    start = Position(first_line(statement), statement.col_offset)
    return insertion(start, "".join(code + separator for code in new_statements))


def statement_after(source: str, statement: ast.stmt, code: str) -> Edit:
    """Add a one-line statement after a statement, in its block."""
    return insertion(end_of(statement), _separator(source, statement) + code)


def _separator(source: str, statement: ast.stmt) -> str:
    """Return a new line with a statement's indentation, or a semicolon if other code precedes it."""
    line = first_line(statement)
    preceding = text_between(source, Position(line, 0), Position(line, statement.col_offset))
    return "; " if preceding.strip() else f"\n{preceding}"


def keywords_added(source: str, call: ast.Call, code_by_name: Mapping[str, str]) -> Edit:
    """Add keyword arguments, whose values are given as code, to a call that has arguments already."""
    return arguments_added(source, call, [f"{name}={code}" for name, code in code_by_name.items()])


def arguments_added(source: str, call: ast.Call, arguments: Sequence[str]) -> Edit:
    """Add keyword or `**` arguments, given as code, to a call that has arguments already."""
    return insertion(_end_of_arguments(source, call), "".join(f", {code}" for code in arguments))


def _end_of_arguments(source: str, call: ast.Call) -> Position:
    """Return the position after a call's last argument, and after any brackets around that argument."""
    last_argument = call.keywords[-1].value if call.keywords else call.args[-1]
    argument_end = end_of(last_argument)
    call_end = end_of(call)
    closing_bracket = Position(call_end.line, call_end.column - 1)
    end = argument_end
    for index, line in enumerate(text_between(source, argument_end, closing_bracket).split("\n")):
        code = line.partition("#")[0]
        if ")" in code:
            first_column = argument_end.column if index == 0 else 0
            end = Position(argument_end.line + index, first_column + code.rindex(")") + 1)
    return end


def definition_renamed(source: str, definition: ast.FunctionDef | ast.ClassDef, name: str) -> Edit:
    """Change the name after `def` or `class`. The uses of the name are left as they are."""
    line = definition.lineno
    text = text_between(source, Position(line, definition.col_offset), end_of(definition))
    keyword = re.match(r"(def|class)[ \t]+", text)
    assert keyword
    column = definition.col_offset + keyword.end()
    return Edit(Position(line, column), Position(line, column + len(definition.name.encode())), name)
