"""The changes to a file's source that make it launch its winners."""

import ast
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from collectors.launch import Config
from collectors.marks import Mark, MarkedFunction, find_function
from collectors.sizes import GridTerm, Sizes, grid_factors
from tuner.formatting import triton_config, without_unset
from tuner.space.host_values import launches_in


@dataclass(frozen=True)
class Edit:
    node: ast.expr | ast.stmt
    text: str
    follows: bool = False
    """Whether the text goes after the node, rather than in its place."""
    precedes: bool = False


class Chosen(Protocol):
    """A configuration for one call. See `Winner`, which is one."""

    @property
    def kind(self) -> str: ...
    @property
    def config(self) -> Config: ...
    @property
    def constants(self) -> Config: ...
    @property
    def sizes(self) -> Sizes: ...
    @property
    def grid_terms(self) -> tuple[GridTerm, ...]: ...
    @property
    def marked(self) -> MarkedFunction | None: ...


class Unpatchable(Exception):
    pass


def edits_for(tree: ast.Module, name: str, winners: Sequence[Chosen]) -> list[Edit]:
    """`winners` are those of the kernel or host function with this name. Raises Unpatchable."""
    marked = winners[0].marked
    definitions = [node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef) and node.name == name]
    if marked:
        definitions = list(filter(None, [find_function(tree, marked.function)]))
    if len(definitions) != 1:
        raise Unpatchable("its file does not define it exactly once")
    [definition] = definitions
    launches = [call for call in launches_in(tree) if ast.unparse(call.func).partition("[")[0] == name]
    given = {keyword.arg for call in launches for keyword in call.keywords}
    if winners[0].kind == "autotuner":
        positional = {
            argument.arg for call in launches for argument in definition.args.args[: len(call.args)]
        }
        return [_list_edit(definition, winners, given | positional)]
    if len({(*without_unset(winner.config).items(), winner.grid_terms) for winner in winners}) != 1:
        raise Unpatchable("with no autotuner, it needs one winner for all shapes")
    config = without_unset(winners[0].config)
    if winners[0].kind == "host":
        return _marked_edits(definition, marked.marks, config) if marked else _param_edits(definition, config)
    if len(launches) != 1 or None in given:
        raise Unpatchable("with no autotuner, it needs one plain launch in its file")
    [call] = launches
    values = dict(zip((argument.arg for argument in definition.args.args), call.args, strict=False))
    values |= {str(keyword.arg): keyword.value for keyword in call.keywords}
    grid_edits = list(_grid_edits(call, values, winners))
    if grid_edits and not any(isinstance(node, ast.Name) and node.id == "triton" for node in ast.walk(tree)):
        raise Unpatchable("its new grid needs `import triton`")
    return [
        *(Edit(values[key], repr(value)) for key, value in config.items() if key in values),
        _keywords_edit(call, {key: value for key, value in config.items() if key not in values}),
        *grid_edits,
    ]


def _keywords_edit(call: ast.Call, config: Config) -> Edit:
    last = call.keywords[-1].value if call.keywords else call.args[-1]
    return Edit(last, "".join(f", {key}={value!r}" for key, value in config.items()), follows=True)


def _grid_edits(call: ast.Call, values: Mapping[str, ast.expr], winners: Sequence[Chosen]) -> Iterator[Edit]:
    """Each factor that the host computed from a block size is replaced by the winner's."""
    config = winners[0].config
    terms = [term for term in winners[0].grid_terms if config.get(term.constant, term.block) != term.block]
    if not terms:
        return
    assert isinstance(call.func, ast.Subscript)
    grid = call.func.slice

    def factor(term: GridTerm, block: object) -> str:
        argument, dot, rest = term.size.partition(".")
        if argument not in values:
            raise Unpatchable(f"its grid depends on `{argument}`, which the launch does not pass plainly")
        size = f"{_operand(values[argument])}.{rest}" if dot else ast.unparse(values[argument])
        return f"triton.cdiv({size}, {block})"

    def axis_text(axis: int, old: str) -> str:
        own = [term for term in terms if term.axis == axis]
        new = " * ".join(factor(term, config[term.constant]) for term in own)
        if own and all(
            won.sizes[f"grid[{axis}]"] == grid_factors(own, won.sizes, {})[axis] for won in winners
        ):
            return new
        return f"{old}{''.join(f' // {factor(term, term.block)}' for term in own)} * {new}" if own else old

    if isinstance(grid, ast.Tuple):
        for axis in {term.axis for term in terms}:
            yield Edit(grid.elts[axis], axis_text(axis, _operand(grid.elts[axis])))
    else:
        axes = [axis for axis in range(3) if f"grid[{axis}]" in winners[0].sizes]
        yield Edit(grid, f"({', '.join(axis_text(axis, f'{_operand(grid)}[{axis}]') for axis in axes)},)")


def _operand(node: ast.expr) -> str:
    simple = isinstance(node, ast.Name | ast.Call | ast.Attribute | ast.Subscript | ast.Constant)
    return ast.unparse(node) if simple else f"({ast.unparse(node)})"


def _param_edits(function: ast.FunctionDef, config: Config) -> list[Edit]:
    defaults = [
        (call.args[0].value, keyword.value)
        for call in ast.walk(function)
        if isinstance(call, ast.Call) and call.args and isinstance(call.args[0], ast.Constant)
        for keyword in call.keywords
        if keyword.arg == "default" and ast.unparse(call.func).endswith("param")
    ]
    if missing := config.keys() - {name for name, _ in defaults}:
        raise Unpatchable(f"it has no plain `tuner.param` for {min(missing)}")
    return [
        Edit(node, repr(config[name])) for name, node in defaults if isinstance(name, str) and name in config
    ]


def _marked_edits(function: ast.FunctionDef, marks: Sequence[Mark], config: Config) -> list[Edit]:
    nodes, edits = list(ast.walk(function)), []
    for mark in (mark for mark in marks if mark.name in config):
        node, value = nodes[mark.node], config[mark.name]
        if mark.kind == "expression" and isinstance(node, ast.expr):
            edits.append(Edit(node, repr(value)))
        elif mark.kind == "keyword" and isinstance(node, ast.Call):
            if _may_pass(function, node, mark.name):
                raise Unpatchable(f"its launch may already get {mark.name} through `**`")
            edits.append(_keywords_edit(node, {mark.name: value}))
        elif node is function and not mark.key:
            first = function.body[ast.get_docstring(function) is not None]
            edits.append(Edit(first, f"{mark.variable} = {value!r}\n{' ' * first.col_offset}", precedes=True))
        elif node is not function and isinstance(node, ast.stmt):
            text = f"{{**{mark.variable}, {mark.key!r}: {value!r}}}" if mark.key else repr(value)
            edits.append(Edit(node, f"\n{' ' * node.col_offset}{mark.variable} = {text}", follows=True))
        else:
            raise Unpatchable(f"{mark.name} comes from a dictionary outside it")
    return edits


def _may_pass(function: ast.FunctionDef, call: ast.Call, name: str) -> bool:
    """False only if each `**` of a call is a dictionary that the function writes out, without this name."""
    written = {
        ast.unparse(statement.targets[0]): statement.value.keys
        for statement in ast.walk(function)
        if isinstance(statement, ast.Assign) and isinstance(statement.value, ast.Dict)
    }
    spread = [written.get(ast.unparse(keyword.value), [None]) for keyword in call.keywords if not keyword.arg]
    return any(not isinstance(key, ast.Constant) or key.value == name for keys in spread for key in keys)


def _list_edit(definition: ast.FunctionDef, winners: Sequence[Chosen], given: set[str | None]) -> Edit:
    if any(
        winner.constants.get(key) != value
        for winner in winners
        for key, value in winner.config.items()
        if key in given
    ):
        raise Unpatchable("a winner changes a value that the launch passes")
    for decorator in definition.decorator_list:
        if isinstance(decorator, ast.Call) and re.search("tune", ast.unparse(decorator.func)):
            listed = next((keyword.value for keyword in decorator.keywords if keyword.arg == "configs"), None)
            if (listed := listed or next(iter(decorator.args), None)) and "pre_hook" not in ast.unparse(
                listed
            ):
                own = (
                    {key: value for key, value in winner.config.items() if key not in given}
                    for winner in winners
                )
                indent = " " * definition.col_offset
                lines = "".join(f"{indent}    {entry},\n" for entry in dict.fromkeys(map(triton_config, own)))
                return Edit(listed, f"[\n{lines}{indent}]")
    raise Unpatchable("its list of configurations is not in a decorator, or has hooks")
