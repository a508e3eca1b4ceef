"""Patches a host function so that it uses its winners without tuner, for `tuner export --format patch`.

A host function launches kernels, and is tuned together with them. A winner is the best configuration for one
exact call. The patch adds a function `values_for_<name>`, which returns a winner's values for the calls that
were checked, and an empty dictionary for any other. The host function looks each value up in that
dictionary, and the user's expression stays as the fallback:

    tuned = values_for_total(x=x)
    block = tuned.get("BLOCK", 32)

The places to change are the function's marks, or else the defaults of its `tuner.param` calls.
"""

import ast
from collections.abc import Collection, Sequence
from dataclasses import replace

from collectors.records.config import Config, Setting
from collectors.records.marks import Mark
from collectors.source.code_lines import if_all, indented
from collectors.source.edits import Edit, Unpatchable
from collectors.source.mark_edits import is_of_global, mark_edits, tuned_or
from collectors.source.syntax import (
    find_function,
    missing_imports,
    only_function_named,
    parameter_names,
    unused_name,
)
from collectors.source.syntax_edits import keywords_added, lines_above
from tuner.backends import conditions
from tuner.formatting import python_dictionary
from tuner.winners.winner import Winner


def host_edits(source: str, tree: ast.Module, winners: Sequence[Winner]) -> list[Edit]:
    """Return the edits that write one host function's winners into its file. Raises Unpatchable."""
    function = _definition_of(tree, winners[0])
    helper_body = []
    script_values: dict[str, Setting] = {}  # Of the parameters that some winner changes.
    for winner in winners:
        tests = conditions.patch_tests(winner) + conditions.exact_size_tests(winner)
        if changes := _changes(winner):
            helper_body += if_all(tests, [f"return {python_dictionary(changes)}"])
            script_values |= {name: winner.constants[name] for name in changes}
    if not helper_body:
        return []

    if marked := winners[0].marked:
        marks = _marks_to_patch(marked.marks, script_values.keys())
    else:
        marks = _param_marks(function, script_values.keys())
    helper_name = unused_name(tree, f"values_for_{function.name}")
    values_name = unused_name(tree, "tuned")

    def keyword_edits(launch: ast.Call, names: Sequence[str]) -> list[Edit]:
        for name in names:
            if _may_unpack(function, launch, name):
                raise Unpatchable(f"its launch may already get {name} through `**`")
        code_by_name = {name: tuned_or(values_name, name, repr(script_values[name])) for name in names}
        return [keywords_added(source, launch, code_by_name)]

    arguments = ", ".join(f"{name}={name}" for name in parameter_names(function))
    function_edits = mark_edits(
        source,
        function,
        marks,
        values_name=values_name,
        values_code=f"{helper_name}({arguments})",
        keyword_edits=keyword_edits,
    )
    return [_helper_edit(tree, function, helper_name, helper_body), *function_edits]


def _definition_of(tree: ast.Module, winner: Winner) -> ast.FunctionDef:
    """Return the definition of the host function that a winner is for."""
    if not winner.marked:
        return only_function_named(tree, winner.kernel)
    function = find_function(tree, winner.marked.function)
    if function is None:
        raise Unpatchable("its file does not define it exactly once")
    return function


def _changes(winner: Winner) -> Config:
    """Return the values of a winner that differ from the script's."""
    return {name: value for name, value in winner.config.items() if winner.constants.get(name) != value}


def _helper_edit(tree: ast.Module, function: ast.FunctionDef, helper_name: str, body: Sequence[str]) -> Edit:
    """Define the new function at the top level, above the statement that holds the host function."""
    lines = [
        f"def {helper_name}(**args):",
        f'    """Return the values that tuner found for `{function.name}`, where it checked them."""',
        *indented(if_all([conditions.NOT_COMPILING], body)),
        "    return {}",
    ]
    holder = next(statement for statement in tree.body if function in ast.walk(statement))
    return lines_above(holder, "\n".join(missing_imports(tree, lines) + lines) + "\n\n\n")


def _marks_to_patch(marks: Sequence[Mark], changed_names: Collection[str]) -> list[Mark]:
    """Return the marks of the parameters that change. Raises Unpatchable if a patch cannot set one."""
    changed_marks = [mark for mark in marks if mark.name in changed_names]
    for mark in changed_marks:
        if is_of_global(mark) and mark.key:
            raise Unpatchable(f"{mark.name} comes from a dictionary outside it")
        # Where two parameters share a place, the later one overrules the other even if it is unchanged.
        for later in marks[marks.index(mark) + 1 :]:
            if mark.kind != "keyword" and replace(later, name=mark.name) == mark:
                raise Unpatchable(f"{mark.name} and {later.name} come from one variable")
    return changed_marks


def _param_marks(function: ast.FunctionDef, changed_names: Collection[str]) -> list[Mark]:
    """Return a mark on the `default` of each `tuner.param` call whose parameter changes."""
    nodes = list(ast.walk(function))
    marks = []
    for node in nodes:
        match node:
            case ast.Call(args=[ast.Constant(value=str() as name), *_]) if name in changed_names:
                defaults = [keyword.value for keyword in node.keywords if keyword.arg == "default"]
                if defaults and ast.unparse(node.func).endswith("param"):
                    marks.append(Mark(name=name, kind="expression", node=nodes.index(defaults[0])))
    if missing := set(changed_names) - {mark.name for mark in marks}:
        raise Unpatchable(f"it has no plain `tuner.param` for {min(missing)}")
    return marks


def _may_unpack(function: ast.FunctionDef, launch: ast.Call, name: str) -> bool:
    """Return False only if each `**` of a launch is a dictionary that the function writes without `name`."""
    dictionaries_by_variable = {}
    for statement in ast.walk(function):
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Dict):
            dictionaries_by_variable[ast.unparse(statement.targets[0])] = statement.value
    for keyword in launch.keywords:
        if keyword.arg:
            continue
        dictionary = dictionaries_by_variable.get(ast.unparse(keyword.value))
        if dictionary is None:
            return True
        if any(not isinstance(key, ast.Constant) or key.value == name for key in dictionary.keys):
            return True
    return False
