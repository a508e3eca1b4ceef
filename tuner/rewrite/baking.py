"""Writes a configuration into a rewrite's source, so that the patch has the text that was checked."""

import ast
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from collectors.launch import Config, Launch
from collectors.rewrite.definitions import bound_names, used_names
from collectors.sizes import GridTerm, Sizes
from tuner.export.patch import edited
from tuner.export.source_edits import Edit, edits_for
from tuner.formatting import without_unset
from tuner.space.host_values import launches_in


@dataclass(frozen=True)
class _Chosen:
    kind: str
    config: Config
    constants: Config
    sizes: Sizes
    grid_terms: tuple[GridTerm, ...]
    marked: None = None


def baked(source: str, choices: Sequence[tuple[Launch, Config]]) -> str:
    """Raises Unpatchable."""
    for launch, config in choices:
        source = edited(
            source.encode(), list(_edits(ast.parse(source), launch, without_unset(config)))
        ).decode()
    return source


def _edits(tree: ast.Module, launch: Launch, config: Config) -> Iterator[Edit]:
    if not launch.listed:
        config = {name: value for name, value in config.items() if launch.settable.get(name) != value}
        passed = _passed(tree, launch)
        for name in config.keys() & passed.keys():
            if literal := _literal_behind(tree, passed[name]):  # The grid and any buffer then follow.
                yield Edit(literal, repr(config.pop(name)))
    if config:
        terms = tuple(term for term in launch.grid_terms if term.constant in config)
        chosen = _Chosen(launch.key.kind, config, launch.constants, launch.rule_inputs, terms)
        yield from edits_for(tree, launch.kernel, [chosen])


def _passed(tree: ast.Module, launch: Launch) -> dict[str, ast.expr]:
    calls = (call for call in launches_in(tree) if ast.unparse(call.func).partition("[")[0] == launch.kernel)
    return {
        str(name): value
        for call in calls
        for name, value in (
            *zip(launch.parameters, call.args, strict=False),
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
