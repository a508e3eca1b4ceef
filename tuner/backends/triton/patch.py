"""Patches a Triton kernel's launches so that they use tuned values, for `tuner export --format patch`.

A winner is the best configuration for one exact call, and a rule chooses configurations over ranges of sizes.
The patch adds a function `launch_<kernel>` below the kernel, and turns each `kernel[grid](...)` into
`launch_<kernel>(grid, ...)`. The new function tests the call against each winner and then each rule. If one
fits, it launches that configuration, with a grid to match. Any other call is passed on unchanged. The user's
arguments and grid stay as they are written. `transform_patch.py` adds what a transformed kernel needs.
"""

import ast
import json
import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from collectors.records.call_outline import CallOutline
from collectors.records.config import UNSET_OPTIONS, Config, Setting
from collectors.records.sizes import GridTerm, recomputed_grid
from collectors.source.code_lines import if_all, indented
from collectors.source.edits import Edit, Position, Unpatchable, end_of, start_of, text_between
from collectors.source.syntax import last_name, launches_of, missing_imports, only_function_named, unused_name
from collectors.source.syntax_edits import lines_below
from tuner.backends import conditions
from tuner.backends.triton.transform_patch import DESCRIPTOR_IMPORT, OpenedKernel, alignment_tests, knob_code
from tuner.formatting import python_dictionary, without_unset
from tuner.space.space import tiling_of
from tuner.winners.rule import Rule
from tuner.winners.tuned import Tuned
from tuner.winners.winner import Winner

_GRID_AXES = ("grid[0]", "grid[1]", "grid[2]")
"""The names of the sizes of a grid that the host computed. A grid that is a function has none of them."""


@dataclass(frozen=True)
class _PatchedKernel:
    """The kernel whose launches are patched."""

    definition: ast.FunctionDef
    has_autotuner: bool

    def values_to_pass(self, config: Config, baseline: Config | None) -> Config:
        """Return the values that a launch must be given to run `config` in place of the script's baseline."""
        if self.has_autotuner:
            return without_unset(config)
        script_values = {**UNSET_OPTIONS, **(baseline or {})}
        return {name: value for name, value in config.items() if script_values.get(name) != value}

    def launch_lines(
        self,
        grid_code: str,
        values: Config,
        outline: CallOutline | None,
        knobs: Mapping[str, str] | None = None,
    ) -> list[str]:
        """Return the code that launches the kernel with the call's arguments, these values and any knobs."""
        keywords: dict[str, Setting | None] = dict(values)
        if keywords.get("maxnreg") == 0:  # Triton's value for no cap is None.
            keywords["maxnreg"] = None
        knob_keywords = "".join(f", {name}={code}" for name, code in (knobs or {}).items())
        launch = f"[{grid_code}](**args | {python_dictionary(keywords)}{knob_keywords})"
        replaced = [name for name in values if outline and name in outline.computed]
        if not replaced:
            return [f"return {self._code_without_autotuner()}{launch}"]
        return [  # The heuristics that set these names would overwrite the tuned values.
            f"bare_kernel, computed = {self._code_without_autotuner()}, {{}}",
            "while isinstance(bare_kernel, triton.runtime.Heuristics):",
            *indented(["bare_kernel, computed = bare_kernel.fn, computed | bare_kernel.values"]),
            f"computed = {{name: computed[name] for name in computed if name not in {json.dumps(replaced)}}}",
            f"return triton.heuristics(computed)(bare_kernel){launch}",
        ]

    def _code_without_autotuner(self) -> str:
        """Return the code for the kernel without its autotuner, which would refuse the tuned values."""
        name = self.definition.name
        if not self.has_autotuner:
            return name
        decorators = [last_name(getattr(node, "func", node)) for node in self.definition.decorator_list]
        if decorators[:1] == ["autotune"]:
            return f"{name}.fn"
        if decorators[:2] == ["heuristics", "autotune"]:
            return f"triton.heuristics({name}.values)({name}.fn.fn)"
        raise Unpatchable("its autotuner is not a plain decorator")


def kernel_edits(source: str, tree: ast.Module, results: Tuned, warn: Callable[[str], None]) -> list[Edit]:
    """Return the edits that write one kernel's winners and rules into its file. Raises Unpatchable."""
    name = results.winners[0].kernel
    definition = only_function_named(tree, name)
    kernel = _PatchedKernel(definition, has_autotuner=results.winners[0].kind == "autotuner")
    launches = launches_of(tree, name)
    if not launches:
        raise Unpatchable("its file has no plain launch of it")

    opened_kernel = None
    try:
        opened_kernel = _opened_kernel(source, tree, results.winners)
    except Unpatchable as reason:
        warn(f"The transformations of {name} are left out: {reason}. `tuner exec` serves them.")

    tuned_branches = []
    for winner in results.winners:
        if not (opened_kernel and winner.transformed in opened_kernel.results):
            tuned_branches += _winner_lines(kernel, winner)
            continue
        tuned_branches += _transformed_lines(kernel, winner)
        if winner.bitwise and not winner.as_transformed().bitwise:  # Some processes need the script's bits.
            tuned_branches += _winner_lines(kernel, winner)
    for rule in results.rules:
        try:
            tuned_branches += _rule_lines(kernel, rule)
        except Unpatchable as reason:
            warn(f"A rule for {name} is left out: {reason}.")
    if not tuned_branches:
        return []

    launcher_name = unused_name(tree, f"launch_{name}")
    launcher = _launcher_lines(definition, launcher_name, tuned_branches)
    edits = opened_kernel.edits() if opened_kernel else []
    imports = missing_imports(tree, [*launcher, *(edit.text for edit in edits)])
    if any("TensorDescriptor(" in line for line in launcher):
        imports.append(DESCRIPTOR_IMPORT)
    edits.append(
        lines_below(source, definition, indented(["", "", *imports, *launcher], definition.col_offset))
    )
    edits += [_launch_edit(source, launch, launcher_name) for launch in launches]
    return edits


def _opened_kernel(source: str, tree: ast.Module, winners: Sequence[Winner]) -> OpenedKernel | None:
    """Return the kernel with knobs for its winners' transformations, if any. Raises Unpatchable."""
    transformed = [winner.transformed for winner in winners if winner.transformed]
    if not transformed:
        return None
    if any(winner.outline and winner.outline.computed for winner in winners):
        raise Unpatchable("a patch cannot test that its heuristics still give the values that were checked")
    return OpenedKernel(source, tree, winners[0].kernel, transformed)


def _launcher_lines(kernel: ast.FunctionDef, launcher_name: str, tuned_branches: Sequence[str]) -> list[str]:
    """Return the new function. It gathers the kernel's defaults and the call's arguments in `args`."""
    parameters = [parameter.arg for parameter in kernel.args.args]
    default_entries = ""
    for name, default in zip(reversed(parameters), reversed(kernel.args.defaults), strict=False):
        default_entries += f'"{name}": {ast.unparse(default)}, '
    names_code = json.dumps(parameters, ensure_ascii=False)
    return [
        f"def {launcher_name}(grid, /, *positional, **keywords):",
        f'    """Launch `{kernel.name}`, with the values that tuner found where it checked them."""',
        f"    args = {{{default_entries}**dict(zip({names_code}, positional)), **keywords}}",
        *indented(if_all([conditions.NOT_COMPILING], tuned_branches)),
        f"    return {kernel.name}[grid](*positional, **keywords)",
    ]


def _winner_lines(kernel: _PatchedKernel, winner: Winner) -> list[str]:
    """Return the `if` that launches a winner for its exact call, or nothing if it changes no value."""
    values = kernel.values_to_pass(winner.config, winner.baseline_config)
    if not values:
        return []
    script_grid = _script_grid(winner)
    new_grid = recomputed_grid(script_grid, winner.grid_terms, winner.sizes, winner.config)
    grid_code = "grid" if new_grid == script_grid else str(new_grid)
    tests = _winner_tests(winner, relies_on_grid=bool(tiling_of(values)))
    return if_all(tests, kernel.launch_lines(grid_code, values, winner.outline))


def _transformed_lines(kernel: _PatchedKernel, winner: Winner) -> list[str]:
    """Return the `if` that launches a winner's transformed kernel for its exact call and grid."""
    transformed = winner.transformed
    assert transformed
    values = kernel.values_to_pass(transformed.config, winner.baseline_config)
    knobs, grid = knob_code(transformed, dict(winner.sizes))
    tests = _winner_tests(winner.as_transformed(), relies_on_grid=True)
    if not _script_grid(winner):  # A grid function may read more than the arguments.
        tests.append(f"(*grid(args | {python_dictionary(values)}), 1, 1)[:3] == {transformed.grid}")
    tests += alignment_tests(transformed)
    return if_all(tests, kernel.launch_lines(str(grid), values, winner.outline, knobs))


def _winner_tests(winner: Winner, relies_on_grid: bool) -> list[str]:
    """Return the tests for a winner's exact call. Raises Unpatchable."""
    script_grid = _script_grid(winner)
    if relies_on_grid and not script_grid:
        _check_grid_variables(winner)
    grid_test = f"not callable(grid) and tuple(grid) == {script_grid}" if script_grid else "callable(grid)"
    return [*_common_tests(winner), *conditions.exact_size_tests(winner), grid_test]


def _script_grid(winner: Winner) -> tuple[int, ...]:
    """Return the grid that the host computed, which is empty if the script passes a function."""
    return tuple(winner.sizes[axis] for axis in _GRID_AXES if axis in winner.sizes)


def _rule_lines(kernel: _PatchedKernel, rule: Rule) -> list[str]:
    """Return the `if` for a rule's sizes, with an inner `if` for each region that changes a value."""
    axis_count = sum(name.startswith("grid[") for name in (*rule.axes, *rule.ties))
    tests = _common_tests(rule)
    if axis_count:
        tests.append(f"not callable(grid) and len(grid) == {axis_count}")
    else:
        tests.append("callable(grid)")
    tests += conditions.rule_size_tests(rule, reads_grid=True)
    if not rule.axes:
        return []
    regions = []
    for config, region_tests in conditions.regions_of(rule):
        if values := kernel.values_to_pass(config, rule.baseline_config):
            grid_code = _rule_grid_code(rule.grid_terms, axis_count, config)
            regions += if_all(region_tests, kernel.launch_lines(grid_code, values, rule.outline))
    return if_all(tests, regions) if regions else []


def _common_tests(result: Winner | Rule) -> list[str]:
    """Return the tests of all but the sizes. Raises Unpatchable if the autotuner cannot be bypassed."""
    if result.outline and result.outline.has_hooks:
        raise Unpatchable("its autotuner has hooks, or values that are no numbers")
    return conditions.patch_tests(result)


def _check_grid_variables(winner: Winner) -> None:
    """Raise Unpatchable if the grid function reads a number that the tests of the arguments cannot fix.

    A variable counts as fixed if it divides an argument, a tensor's size or a constant.
    """
    passed_numbers = [size for name, size in winner.sizes.items() if not name.startswith("grid.")]
    passed_numbers += [math.prod(shape) for _, shape in winner.tensors]
    passed_numbers += [value for value in winner.constants.values() if type(value) is int]
    for name, size in winner.sizes.items():
        is_grid_variable = name.startswith("grid.") and name != "grid.programs"
        if not is_grid_variable or size <= 0:
            continue
        if not any(number % size == 0 for number in passed_numbers if number):
            variable = name.removeprefix("grid.")
            raise Unpatchable(f"its grid depends on `{variable}`, which the launch does not pass")


def _rule_grid_code(terms: Sequence[GridTerm], axis_count: int, config: Config) -> str:
    """Return the code for a call's grid, with each `cdiv(size, block)` factor redone for a configuration."""
    if all(config.get(term.constant, term.block) == term.block for term in terms):
        return "grid"
    axes = []
    for axis in range(axis_count):
        axis_name = f"grid[{axis}]"
        if new_factors := conditions.grid_factor_code(terms, axis, config):
            axes.append(f"{conditions.size_code(axis_name, terms)} * {new_factors}")
        else:
            axes.append(axis_name)
    return f"({', '.join(axes)},)"


def _launch_edit(source: str, launch: ast.Call, launcher_name: str) -> Edit:
    """Turn `kernel[grid](` into `launcher(grid, `."""
    start = start_of(launch.func)
    subscript_end = end_of(launch.func)
    end = Position(subscript_end.line, subscript_end.column + len("("))
    opening = text_between(source, start, end)
    if not opening.endswith("]("):
        raise Unpatchable("one of its launches is not written as `kernel[grid](...)`")
    grid_code = opening.partition("[")[2].removesuffix("](").strip()
    if not _is_one_argument(grid_code):
        grid_code = f"({grid_code})"
    argument_lines = [node.lineno for node in launch.args] + [node.lineno for node in launch.keywords]
    arguments_start_below = min(argument_lines, default=0) > end.line
    separator = "," if arguments_start_below else ", "
    return Edit(start, end, f"{launcher_name}({grid_code}{separator}")


def _is_one_argument(code: str) -> bool:
    """Return False for a tuple with no brackets, as in `kernel[rows, columns]` or `kernel[rows,]`."""
    call = ast.parse(f"f({code}\n)", mode="eval").body
    return isinstance(call, ast.Call) and len(call.args) == 1 and not code.endswith(",")
