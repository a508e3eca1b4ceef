"""Compiles a user's file so that its marked functions ask for their tuned values. No file is changed.

A marked function launches a kernel, and is tuned together with that kernel's block sizes. Its marks are the
places where it sets them. `mark_edits.py` turns the marks into edits, and this module compiles the edited
text with the file's line numbers. `collectors.backends.host.marking` puts the compiled code in place.
"""

import ast
from collections.abc import Sequence
from functools import partial
from types import CodeType

from collectors.records.marks import Mark, MarkedFunction
from collectors.source.edited_tree import parse_edited
from collectors.source.edits import Edit, wrapping
from collectors.source.mark_edits import mark_edits
from collectors.source.syntax import find_function, tree_digest
from collectors.source.syntax_edits import arguments_added
from collectors.source.text import read_source

ASK_FOR_MARKED = "tuner_marked_values"
"""The attribute of `sys` that a marked function calls first, with the names of its tuned parameters."""
_VALUES = "tuner_marked_values"
"""The local variable in which a marked function keeps the answer, a dictionary."""


def compile_marked(path: str, functions: Sequence[MarkedFunction]) -> CodeType | None:
    """Return a file's code with these functions marked.

    Return None if the file is not Python, or if the marks were all made for other code than it holds now.
    """
    source = read_source(path)
    try:
        tree = ast.parse(source)
        digest = tree_digest(tree)
        marks_by_function = {
            marked.function: marked.marks for marked in functions if marked.tree_digest == digest
        }
        if not marks_by_function:
            return None
        edits = []
        for name, marks in marks_by_function.items():
            if definition := find_function(tree, name):
                edits += _function_edits(source, definition, marks)
        return compile(parse_edited(source, edits), path, "exec", dont_inherit=True)
    except SyntaxError:
        return None


def is_marked(function: CodeType) -> bool:
    """Return whether a function's code asks for its tuned values."""
    return ASK_FOR_MARKED in function.co_names


def _function_edits(source: str, function: ast.FunctionDef, marks: Sequence[Mark]) -> list[Edit]:
    names = tuple(dict.fromkeys(mark.name for mark in marks))
    return mark_edits(
        source,
        function,
        marks,
        values_name=_VALUES,
        values_code=f"__import__('sys').{ASK_FOR_MARKED}({names!r})",
        keyword_edits=partial(_keyword_edits, source),
    )


def _keyword_edits(source: str, launch: ast.Call, names: Sequence[str]) -> list[Edit]:
    """Pass a launch those of the named parameters that have a tuned value.

    A `**` argument may hold one of the names already, so the tuned names are filtered out of each.
    """
    entries_of = "{name: value for name, value in"
    is_named = f"name in {tuple(names)!r}"
    edits = []
    for keyword in launch.keywords:
        if keyword.arg is None:
            is_not_tuned = f"not ({is_named} and name in {_VALUES})"
            edits += wrapping(keyword.value, f"{entries_of} {{**(", f")}}.items() if {is_not_tuned}}}")
    edits.append(arguments_added(source, launch, [f"**{entries_of} {_VALUES}.items() if {is_named}}}"]))
    return edits
