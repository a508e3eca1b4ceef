"""Writes a configuration into a rewrite's source, so that the patch has the text that was checked."""

import ast
from collections.abc import Collection, Iterator, Sequence

from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.sizes import GridTerm
from collectors.source.edits import Edit, Unpatchable, definition_of, keywords_edit
from collectors.source.host_function import launches_of
from tuner.export.patch import edited
from tuner.formatting import triton_config, without_unset
from tuner.rewrite.checks.definitions import bound_names, used_names


def baked(source: str, choices: Sequence[tuple[Launch, Config]]) -> str:
    """Raises Unpatchable."""
    for launch, config in choices:
        source = edited(
            source.encode(), list(_edits(ast.parse(source), launch, without_unset(config)))
        ).decode()
    return source


def _edits(tree: ast.Module, launch: Launch, config: Config) -> Iterator[Edit]:
    if launch.key.kind == "autotuner":
        yield _list_edit(definition_of(tree, launch.kernel), launch, config, _passed(tree, launch))
        return
    changes = {name: value for name, value in config.items() if launch.settable.get(name) != value}
    passed = _passed(tree, launch)
    for name in changes.keys() & passed.keys():
        if literal := _literal_behind(tree, passed[name]):  # The grid and any buffer then follow.
            yield Edit(literal, repr(changes.pop(name)))
    if not changes:
        return
    calls = launches_of(tree, launch.kernel)
    if len(calls) != 1 or "None" in passed:
        raise Unpatchable("with no autotuner, it needs one plain launch in its file")
    yield from (Edit(passed[name], repr(value)) for name, value in changes.items() if name in passed)
    yield keywords_edit(
        calls[0], {name: repr(value) for name, value in changes.items() if name not in passed}
    )
    for term in (term for term in launch.details.grid_terms if term.constant in changes):
        yield Edit(_divisor_in_grid(calls[0], term), repr(changes[term.constant]))


def _divisor_in_grid(call: ast.Call, term: GridTerm) -> ast.expr:
    """Return the literal by which the launch's own grid divides a size. The size stays as it is written."""
    assert isinstance(call.func, ast.Subscript)
    axes = call.func.slice.elts if isinstance(call.func.slice, ast.Tuple) else []
    divisors = [
        node.args[1]
        for axis in axes[term.axis : term.axis + 1]
        for node in ast.walk(axis)
        if isinstance(node, ast.Call) and ast.unparse(node.func).endswith("cdiv") and len(node.args) == 2
        if isinstance(node.args[1], ast.Constant) and node.args[1].value == term.block
    ]
    if len(divisors) != 1:
        raise Unpatchable(f"its grid does not divide plainly by {term.constant}")
    return divisors[0]


def _list_edit(definition: ast.FunctionDef, launch: Launch, config: Config, passed: Collection[str]) -> Edit:
    """Replace an autotuner's list with one configuration."""
    if any(launch.constants.get(name) != value for name, value in config.items() if name in passed):
        raise Unpatchable("a winner changes a value that the launch passes")
    for decorator in definition.decorator_list:
        if not (isinstance(decorator, ast.Call) and "tune" in ast.unparse(decorator.func)):
            continue
        given = [
            keyword.value for keyword in decorator.keywords if keyword.arg == "configs"
        ] or decorator.args
        if given and "pre_hook" not in ast.unparse(given[0]):
            entry = triton_config({name: value for name, value in config.items() if name not in passed})
            indent = " " * definition.col_offset
            return Edit(given[0], f"[\n{indent}    {entry},\n{indent}]")
    raise Unpatchable("its list of configurations is not in a decorator, or has hooks")


def _passed(tree: ast.Module, launch: Launch) -> dict[str, ast.expr]:
    return {
        str(name): value
        for call in launches_of(tree, launch.kernel)
        for name, value in (
            *zip(launch.details.parameters, call.args, strict=False),
            *((own.arg, own.value) for own in call.keywords),
        )
    }


def _assignments(tree: ast.Module) -> Iterator[tuple[ast.expr, ast.expr]]:
    """Targets and values outside kernels, with those of tuples paired off."""
    host = (own for own in tree.body if not getattr(own, "decorator_list", ()))
    for node in (node for own in host for node in ast.walk(own) if isinstance(node, ast.Assign)):
        for target in node.targets:
            if isinstance(target, ast.Tuple) and isinstance(node.value, ast.Tuple):
                yield from zip(target.elts, node.value.elts, strict=False)
            else:
                yield target, node.value


def _literal_behind(tree: ast.Module, passed: ast.expr) -> ast.Constant | None:
    name = passed.id if isinstance(passed, ast.Name) else ""
    values = [value for target, value in _assignments(tree) if name in bound_names(target)]
    return values[0] if len(values) == 1 and isinstance(values[0], ast.Constant) else None


def computed_parameters(source: str, launch: Launch) -> list[str]:
    """Those that follow the arguments. A number in their place would hold for one shape only."""
    tree = ast.parse(source)
    hosts = (own for own in tree.body if isinstance(own, ast.FunctionDef) and not own.decorator_list)
    varying, assignments = (
        {argument.arg for own in hosts for argument in own.args.args},
        list(_assignments(tree)),
    )
    for _ in assignments:
        varying.update(*[bound_names(target) for target, value in assignments if used_names(value) & varying])
    return [
        name
        for name, value in _passed(tree, launch).items()
        if name in launch.settable and used_names(value) & varying
    ]
