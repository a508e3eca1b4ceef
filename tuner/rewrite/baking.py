"""Writes ("bakes") a configuration into a rewrite's source, so that the text which is checked is final.

A rewrite is a small module with Triton kernels and a function that launches them. `tuner optimize` tunes it,
and then checks and patches in the baked text. A value is written where the module sets it:

- For a kernel with an autotuner, its list becomes the one configuration.
- For a variable that is assigned one literal, that literal changes. The grid and any buffer then follow.
- Otherwise the launch's argument changes or is added, along with the literal that its grid divides by.
"""

import ast
from collections.abc import Collection, Mapping, Sequence

from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.sizes import GridTerm
from collectors.source.definitions import bound_names, used_names
from collectors.source.edits import Edit, Unpatchable, apply_edits_to_text, replacement
from collectors.source.syntax import launches_of, only_function_named
from collectors.source.syntax_edits import keywords_added
from tuner.formatting import triton_config, without_unset

_UNPACKED = "**"
"""Stands for the name of a `**` argument."""


def baked(source: str, choices: Sequence[tuple[Launch, Config]]) -> str:
    """Return a module with a configuration written in for each of its launches. Raises Unpatchable."""
    for launch, config in choices:
        tree = ast.parse(source)
        if launch.key.kind == "autotuner":
            edits = [_autotuner_edit(tree, launch, without_unset(config))]
        else:
            edits = _plain_launch_edits(source, tree, launch, without_unset(config))
        source = apply_edits_to_text(source, edits)
    return source


def computed_parameters(source: str, launch: Launch) -> list[str]:
    """Return the constants and options that the module computes from its function's arguments.

    These must not be tuned, since a number in their place would hold for one shape only.
    """
    tree = ast.parse(source)
    varying_names: set[str] = set()
    for statement in tree.body:
        if isinstance(statement, ast.FunctionDef) and not statement.decorator_list:
            varying_names.update(parameter.arg for parameter in statement.args.args)
    assignments = _host_assignments(tree)
    for _ in assignments:  # No chain of assignments is longer than this.
        for target, value in assignments:
            if used_names(value) & varying_names:
                varying_names.update(bound_names(target))
    arguments = _launch_arguments(tree, launch)
    return [
        name
        for name, value in arguments.items()
        if name in launch.settable and used_names(value) & varying_names
    ]


def _autotuner_edit(tree: ast.Module, launch: Launch, config: Config) -> Edit:
    """Replace the list in a kernel's autotuner with one configuration."""
    definition = only_function_named(tree, launch.kernel)
    passed_names = _launch_arguments(tree, launch).keys()
    if any(launch.constants.get(name) != value for name, value in config.items() if name in passed_names):
        raise Unpatchable("a winner changes a value that the launch passes")
    for decorator in definition.decorator_list:
        if not (isinstance(decorator, ast.Call) and "tune" in ast.unparse(decorator.func)):
            continue
        named_lists = [keyword.value for keyword in decorator.keywords if keyword.arg == "configs"]
        config_list = next(iter(named_lists or decorator.args), None)
        if config_list and "pre_hook" not in ast.unparse(config_list):
            entry = triton_config(_without(config, passed_names))
            indent = " " * definition.col_offset
            return replacement(config_list, f"[\n{indent}    {entry},\n{indent}]")
    raise Unpatchable("its list of configurations is not in a decorator, or has hooks")


def _plain_launch_edits(source: str, tree: ast.Module, launch: Launch, config: Config) -> list[Edit]:
    """Return the edits for a kernel with no autotuner."""
    arguments = _launch_arguments(tree, launch)
    edits = []
    code_at_launch = {}  # The new values that must be written into the launch itself.
    for name, value in config.items():
        if launch.settable.get(name) == value:
            continue
        if name in arguments and (literal := _literal_behind(tree, arguments[name])):
            edits.append(replacement(literal, repr(value)))
        else:
            code_at_launch[name] = repr(value)
    if not code_at_launch:
        return edits

    calls = launches_of(tree, launch.kernel)
    if len(calls) != 1 or _UNPACKED in arguments:
        raise Unpatchable("with no autotuner, it needs one plain launch in its file")
    new_keywords = {}
    for name, code in code_at_launch.items():
        if name in arguments:
            edits.append(replacement(arguments[name], code))
        else:
            new_keywords[name] = code
    edits.append(keywords_added(source, calls[0], new_keywords))
    for term in launch.details.grid_terms:
        if term.constant in code_at_launch:
            edits.append(replacement(_divisor_in_grid(calls[0], term), code_at_launch[term.constant]))
    return edits


def _without(config: Config, names: Collection[str]) -> Config:
    return {name: value for name, value in config.items() if name not in names}


def _divisor_in_grid(call: ast.Call, term: GridTerm) -> ast.expr:
    """Return the literal block size in the `cdiv(size, block)` that one axis of a launch's grid holds."""
    assert isinstance(call.func, ast.Subscript)
    axes = call.func.slice.elts if isinstance(call.func.slice, ast.Tuple) else []
    divisors = []
    for node in ast.walk(axes[term.axis]) if term.axis < len(axes) else ():
        match node:
            case ast.Call(args=[_, ast.Constant() as divisor]) if ast.unparse(node.func).endswith("cdiv"):
                if divisor.value == term.block:
                    divisors.append(divisor)
    if len(divisors) != 1:
        raise Unpatchable(f"its grid does not divide plainly by {term.constant}")
    return divisors[0]


def _launch_arguments(tree: ast.Module, launch: Launch) -> Mapping[str, ast.expr]:
    """Return the expression that the module passes for each of a kernel's parameters and options."""
    arguments: dict[str, ast.expr] = {}
    for call in launches_of(tree, launch.kernel):
        arguments.update(zip(launch.details.parameters, call.args, strict=False))
        arguments.update((keyword.arg or _UNPACKED, keyword.value) for keyword in call.keywords)
    return arguments


def _literal_behind(tree: ast.Module, argument: ast.expr) -> ast.Constant | None:
    """Return the literal that an argument stands for, if it is a variable that is assigned only that."""
    if not isinstance(argument, ast.Name):
        return None
    values = [value for target, value in _host_assignments(tree) if argument.id in bound_names(target)]
    if len(values) == 1 and isinstance(values[0], ast.Constant):
        return values[0]
    return None


def _host_assignments(tree: ast.Module) -> list[tuple[ast.expr, ast.expr]]:
    """Return the target and the value of each assignment outside kernels, with tuples paired off."""
    pairs: list[tuple[ast.expr, ast.expr]] = []
    host_statements = [statement for statement in tree.body if not getattr(statement, "decorator_list", ())]
    for statement in host_statements:
        for assignment in ast.walk(statement):
            if not isinstance(assignment, ast.Assign):
                continue
            for target in assignment.targets:
                if isinstance(target, ast.Tuple) and isinstance(assignment.value, ast.Tuple):
                    pairs += zip(target.elts, assignment.value.elts, strict=False)
                else:
                    pairs.append((target, assignment.value))
    return pairs
