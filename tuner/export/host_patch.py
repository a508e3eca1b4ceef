"""Patches a host function to get its values from a new one, which gives the tuned ones where checked.

Each of the user's expressions stays, as the value for every other call.
"""

import ast
from collections.abc import Iterator, Sequence

from collectors.records.config import Config, Setting
from collectors.records.marks import Mark
from collectors.source.edits import (
    Edit,
    Unpatchable,
    definition_of,
    keywords_edit,
    missing_imports,
    unused_name,
)
from collectors.source.syntax import find_function
from tuner.export import conditions
from tuner.export.conditions import conditional, indented
from tuner.formatting import python_dictionary
from tuner.winners.winner import Winner


def host_edits(source: str, tree: ast.Module, winners: Sequence[Winner]) -> list[Edit]:
    """`winners` are those of one host function. Raises Unpatchable."""
    marked = winners[0].marked
    function = find_function(tree, marked.function) if marked else definition_of(tree, winners[0].kernel)
    if function is None:
        raise Unpatchable("its file does not define it exactly once")
    body = []
    defaults: dict[str, Setting] = {}
    for winner in winners:
        changes = {
            name: value for name, value in winner.config.items() if winner.constants.get(name) != value
        }
        tests = [*conditions.patch_tests(winner), *conditions.exact_size_tests(winner)]
        body += conditional(tests, [f"return {python_dictionary(changes)}"]) if changes else []
        defaults |= {name: winner.constants[name] for name in changes}
    if not body:
        return []
    helper = unused_name(tree, f"values_for_{function.name}")
    variable = unused_name(tree, "tuned")
    values = _Values(source, function, variable, defaults)
    return [
        _helper_edit(tree, function, helper, body),
        _lookup_edit(function, helper, variable, values.opening_lines(marked.marks if marked else ())),
        *(values.marked_edits(marked.marks) if marked else values.param_edits()),
    ]


def _helper_edit(tree: ast.Module, function: ast.FunctionDef, helper: str, body: Sequence[str]) -> Edit:
    """Define the new function at the top level, before the statement that holds the host function."""
    lines = [
        f"def {helper}(**args):",
        f'    """Return the values that tuner found for `{function.name}`, where it checked them."""',
        *indented(conditional(["not torch.compiler.is_compiling()"], body)),
        "    return {}",
    ]
    holder = next(statement for statement in tree.body if function in ast.walk(statement))
    first_line = min(node.lineno for node in (holder, *getattr(holder, "decorator_list", ())))
    start = ast.Pass(lineno=first_line, col_offset=0, end_lineno=first_line, end_col_offset=0)
    return Edit(start, "\n".join([*missing_imports(tree, lines), *lines, "", "", ""]), precedes=True)


def _lookup_edit(function: ast.FunctionDef, helper: str, variable: str, further: Sequence[str]) -> Edit:
    parameters = [node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)]
    first = function.body[ast.get_docstring(function) is not None]
    lines = [f"{variable} = {helper}({', '.join(f'{name}={name}' for name in parameters)})", *further]
    return Edit(first, "".join(f"{line}\n{' ' * first.col_offset}" for line in lines), precedes=True)


class _Values:
    """Rewrites the places at which a function sets the values that some winner changes."""

    def __init__(self, source: str, function: ast.FunctionDef, variable: str, defaults: Config) -> None:
        self._source = source
        self._function = function
        self._variable = variable
        self._defaults = defaults

    def _tuned_or(self, name: str, code: str) -> str:
        return f'{self._variable}.get("{name}", {code})'

    def _wrapped(self, name: str, node: ast.expr) -> Edit:
        code = ast.get_source_segment(self._source, node) or ast.unparse(node)
        return Edit(node, self._tuned_or(name, code.replace("\r\n", "\n")))

    def param_edits(self) -> list[Edit]:
        defaults = [
            (call.args[0].value, keyword.value)
            for call in ast.walk(self._function)
            if isinstance(call, ast.Call) and call.args and isinstance(call.args[0], ast.Constant)
            for keyword in call.keywords
            if keyword.arg == "default" and ast.unparse(call.func).endswith("param")
        ]
        if missing := self._defaults.keys() - {name for name, _ in defaults}:
            raise Unpatchable(f"it has no plain `tuner.param` for {min(missing)}")
        return [self._wrapped(str(name), node) for name, node in defaults if name in self._defaults]

    def opening_lines(self, marks: Sequence[Mark]) -> list[str]:
        """Return the assignments that shadow a global which the function reads."""
        lines = []
        for mark in marks:
            if mark.name in self._defaults and mark.kind == "variable" and mark.node == 0:
                if mark.key:
                    raise Unpatchable(f"{mark.name} comes from a dictionary outside it")
                lines.append(
                    f"{mark.variable} = {self._tuned_or(mark.name, f'globals()[{mark.variable!r}]')}"
                )
        return lines

    def marked_edits(self, marks: Sequence[Mark]) -> Iterator[Edit]:
        nodes = list(ast.walk(self._function))
        for mark in (mark for mark in marks if mark.name in self._defaults):
            node = nodes[mark.node]
            if mark.kind == "expression" and isinstance(node, ast.expr):
                yield self._wrapped(mark.name, node)
            elif mark.kind == "keyword" and isinstance(node, ast.Call):
                if _may_pass(self._function, node, mark.name):
                    raise Unpatchable(f"its launch may already get {mark.name} through `**`")
                yield keywords_edit(
                    node, {mark.name: self._tuned_or(mark.name, repr(self._defaults[mark.name]))}
                )
            elif node is not self._function and isinstance(node, ast.stmt):
                yield Edit(
                    node, f"\n{' ' * node.col_offset}{mark.variable} = {self._reassigned(mark)}", follows=True
                )

    def _reassigned(self, mark: Mark) -> str:
        if not mark.key:
            return self._tuned_or(mark.name, mark.variable)
        entry = self._tuned_or(mark.name, f"{mark.variable}[{mark.key!r}]")
        return f"{{**{mark.variable}, {mark.key!r}: {entry}}}"


def _may_pass(function: ast.FunctionDef, call: ast.Call, name: str) -> bool:
    """Return False only if each `**` of a call is a dictionary written out here, without this name."""
    written = {
        ast.unparse(statement.targets[0]): statement.value.keys
        for statement in ast.walk(function)
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Dict)
    }
    spread = [written.get(ast.unparse(keyword.value), [None]) for keyword in call.keywords if not keyword.arg]
    return any(not isinstance(key, ast.Constant) or key.value == name for keys in spread for key in keys)
