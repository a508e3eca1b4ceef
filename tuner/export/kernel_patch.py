"""Patches a kernel's launches to go through a new function, which uses the tuned values where checked.

The user's arguments and grid stay as they are written. Any other call is passed on to the kernel unchanged.
"""

import ast
import copy
import json
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from collectors.records.config import UNSET_OPTIONS, Config
from collectors.records.sizes import GridTerm, recomputed_grid
from collectors.source.edits import Edit, Unpatchable, definition_of, missing_imports, unused_name
from collectors.source.host_function import launches_of
from tuner.export import conditions
from tuner.export.conditions import conditional, indented
from tuner.formatting import python_dictionary, without_unset
from tuner.space.space import tiling_of
from tuner.winners.rule import Rule
from tuner.winners.winner import Winner


@dataclass(frozen=True)
class _Kernel:
    definition: ast.FunctionDef
    kind: str
    """What the tuned call was of: see `CallKey.kind`."""

    def launcher(self) -> str:
        """Return the code for the kernel without its autotuner, which would refuse the tuned values."""
        name = self.definition.name
        if self.kind != "autotuner":
            return name
        decorators = [ast.unparse(getattr(node, "func", node)) for node in self.definition.decorator_list]
        wrappers = [decorator.rpartition(".")[2] for decorator in decorators]
        if wrappers[:1] == ["autotune"]:
            return f"{name}.fn"
        if wrappers[:2] == ["heuristics", "autotune"]:
            return f"triton.heuristics({name}.values)({name}.fn.fn)"
        raise Unpatchable("its autotuner is not a plain decorator")

    def changes(self, config: Config, baseline: Config | None) -> Config:
        """Return the values that a launch must be given."""
        if self.kind == "autotuner":
            return without_unset(config)
        before = {**UNSET_OPTIONS, **(baseline or {})}
        return {name: value for name, value in config.items() if before.get(name) != value}


def kernel_edits(
    source: str,
    tree: ast.Module,
    winners: Sequence[Winner],
    rules: Sequence[Rule],
    warn: Callable[[str], None],
) -> list[Edit]:
    """`winners` and `rules` are those of one kernel. Raises Unpatchable."""
    name = winners[0].kernel
    kernel = _Kernel(definition_of(tree, name), winners[0].kind)
    launches = launches_of(tree, name)
    if not launches:
        raise Unpatchable("its file has no plain launch of it")
    body = [line for winner in winners for line in _winner_lines(kernel, winner)]
    for rule in rules:
        try:
            body += _rule_lines(kernel, rule)
        except Unpatchable as reason:
            warn(f"A rule for {name} is left out: {reason}.")
    if not body:
        return []
    function = unused_name(tree, f"launch_{name}")
    lines = _function_lines(kernel, function, body)
    lines = [*missing_imports(tree, lines), *lines]
    text = "\n".join(["", "", "", *indented(lines, kernel.definition.col_offset)])
    edits = [_launch_edit(source, call, function) for call in launches]
    return [Edit(_to_end_of_line(source, kernel.definition), text, follows=True), *edits]


def _function_lines(kernel: _Kernel, function: str, body: Sequence[str]) -> list[str]:
    name = kernel.definition.name
    parameters = kernel.definition.args
    defaults = zip(parameters.args[::-1], parameters.defaults[::-1], strict=False)
    given = "".join(f'"{parameter.arg}": {ast.unparse(default)}, ' for parameter, default in defaults)
    names = json.dumps([parameter.arg for parameter in parameters.args], ensure_ascii=False)
    return [
        f"def {function}(grid, /, *positional, **keywords):",
        f'    """Launch `{name}`, with the values that tuner found where it checked them."""',
        f"    args = {{{given}**dict(zip({names}, positional)), **keywords}}",
        *indented(conditional(["not torch.compiler.is_compiling()"], body)),
        f"    return {name}[grid](*positional, **keywords)",
    ]


def _winner_lines(kernel: _Kernel, winner: Winner) -> list[str]:
    changes = kernel.changes(winner.config, winner.baseline_config)
    if not changes:
        return []
    grid = [winner.sizes[name] for axis in range(3) if (name := f"grid[{axis}]") in winner.sizes]
    if not grid and tiling_of(changes):
        _check_grid_variables(winner)
    tests = [*_shared_tests(winner), *conditions.exact_size_tests(winner)]
    tests.append(f"not callable(grid) and tuple(grid) == {tuple(grid)}" if grid else "callable(grid)")
    new_grid = recomputed_grid(grid, winner.grid_terms, winner.sizes, winner.config)
    return conditional(
        tests, [_launch_line(kernel, "grid" if list(new_grid) == grid else str(new_grid), changes)]
    )


def _rule_lines(kernel: _Kernel, rule: Rule) -> list[str]:
    axes = sum(name.startswith("grid[") for name in (*rule.axes, *rule.ties))
    tests = [
        *_shared_tests(rule),
        f"not callable(grid) and len(grid) == {axes}" if axes else "callable(grid)",
    ]
    tests += conditions.rule_size_tests(rule, reads_grid=True)
    body = []
    for config, region_tests in conditions.regions_of(rule) if rule.axes else ():
        if changes := kernel.changes(config, rule.baseline_config):
            body += conditional(
                region_tests, [_launch_line(kernel, _grid_code(rule.grid_terms, axes, config), changes)]
            )
    return conditional(tests, body) if body else []


def _shared_tests(result: Winner | Rule) -> list[str]:
    if result.outline and result.outline.has_hooks:
        raise Unpatchable("its autotuner has hooks, or values that are no numbers")
    return conditions.patch_tests(result)


def _check_grid_variables(winner: Winner) -> None:
    """Raise Unpatchable if the grid function reads a number that the arguments do not give away."""
    passed = [size for name, size in winner.sizes.items() if not name.startswith("grid.")]
    passed += [math.prod(shape) for _, shape in winner.tensors]
    passed += [value for value in winner.constants.values() if type(value) is int]
    for name, size in winner.sizes.items():
        is_variable = name.startswith("grid.") and name != "grid.programs"
        if is_variable and size > 0 and all(other % size for other in passed if other):
            raise Unpatchable(
                f"its grid depends on `{name.removeprefix('grid.')}`, which the launch does not pass"
            )


def _grid_code(terms: Sequence[GridTerm], axes: int, config: Config) -> str:
    if all(config.get(term.constant, term.block) == term.block for term in terms):
        return "grid"
    sizes = []
    for axis in range(axes):
        factor = conditions.grid_factor(terms, axis, config)
        sizes.append(f"{conditions.read(f'grid[{axis}]', terms)} * {factor}" if factor else f"grid[{axis}]")
    return f"({', '.join(sizes)},)"


def _launch_line(kernel: _Kernel, grid: str, changes: Config) -> str:
    values = {name: None if (name, value) == ("maxnreg", 0) else value for name, value in changes.items()}
    return f"return {kernel.launcher()}[{grid}](**args | {python_dictionary(values)})"


def _launch_edit(source: str, call: ast.Call, function: str) -> Edit:
    """Turn `kernel[grid](` into `function(grid, `."""
    assert isinstance(call.func, ast.Subscript) and call.func.end_col_offset is not None
    opening = copy.copy(call.func)
    opening.end_col_offset = call.func.end_col_offset + 1
    text = ast.get_source_segment(source, opening) or ""
    if not text.endswith("]("):
        raise Unpatchable("one of its launches is not written as `kernel[grid](...)`")
    grid = text.partition("[")[2].removesuffix("](").strip()
    grid = grid.replace("\r\n", "\n") if _is_one_argument(grid) else f"({grid})"
    lines = [*(node.lineno for node in call.args), *(node.lineno for node in call.keywords)]
    on_next_line = min(lines, default=0) > (opening.end_lineno or 0)
    return Edit(opening, f"{function}({grid}," + ("" if on_next_line else " "))


def _is_one_argument(code: str) -> bool:
    call = ast.parse(f"f({code}\n)", mode="eval").body
    return isinstance(call, ast.Call) and len(call.args) == 1 and not code.endswith(",")


def _to_end_of_line(source: str, statement: ast.stmt) -> ast.stmt:
    """Return a statement whose span takes in any comment after it."""
    extended = copy.copy(statement)
    last_line = source.encode().splitlines()[(statement.end_lineno or 1) - 1]
    extended.end_col_offset = len(last_line)
    return extended
