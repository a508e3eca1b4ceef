"""Passes that change which program does which tile's work, and when.

Triton promises no order among a grid's programs. So both passes keep the result if each tile is still done
once, and no program waits for another or reads what another's atomic returned. They can reach only the
program ids that the kernel's own body reads, with a literal axis.
"""

import ast
import math
from dataclasses import replace

from collectors.records.config import Config
from collectors.records.sizes import cdiv
from collectors.source.edits import Position, Unpatchable, end_of, replacement, text_between
from collectors.transforms.kernel_code import KernelCode, argument_of
from collectors.transforms.knobs import KnobSettings, Pass, knob_of
from collectors.transforms.wide_ids import with_ids_written_out

GROUP = "order.group"
WIDTH = "order.width"
PROGRAMS = "persistent.programs"
TILES = "persistent.tiles"
STAGES = "persistent.num_stages"
FLATTEN = "persistent.flatten"

_IDS = ("program_x", "program_y")
_TILE_IDS = ("tile_x", "tile_y", "tile_z")
_TILE_COUNTS = ("tiles_x", "tiles_y", "tiles_z")
_HELPER_COUNTS = ("count_x", "count_y", "count_z")


class ProgramOrder(Pass):
    """Starts the programs in groups of rows, so that those which run together share more of L2.

    A row is the programs along the grid's first axis. For a kernel that cuts that one axis into rows itself,
    `order.width` gives their length.
    """

    def handles(self, subject: str, option: str) -> bool:
        return subject == "order"

    def opened(self, code: KernelCode, chosen: Config) -> KernelCode:
        code = with_ids_written_out(code)
        tl = code.tl
        x, y = _IDS
        group = knob_of(GROUP)
        width = knob_of(WIDTH)
        _refuse_names(code, x, y)
        if WIDTH in chosen:
            code = _with_variables(code, "program_id", {0: x})
            rows = f"{tl}.num_programs(0) // {width}"
            lines = [
                f"{x} = {tl}.program_id(0)",
                f"if {group} is not None:",
                f"    {y}, {x} = {tl}.swizzle2d({x} // {width}, {x} % {width}, {rows}, {width}, {group})",
                f"    {x} += {y} * {width}",
            ]
            code = code.with_knob(width, "None", code.kernel)
        else:
            code = _with_variables(code, "program_id", {0: x, 1: y})
            counts = f"{tl}.num_programs(1), {tl}.num_programs(0)"
            lines = [
                f"{x}, {y} = {tl}.program_id(0), {tl}.program_id(1)",
                f"if {group} is not None:",
                f"    {y}, {x} = {tl}.swizzle2d({y}, {x}, {counts}, {group})",
            ]
        return code.with_prelude(lines).with_knob(group, "None", code.kernel)

    def set_knobs(self, chosen: Config, settings: KnobSettings) -> None:
        """Keep the script's order unless the programs form whole rows, and can be counted in 32 bits."""
        columns, rows, _ = settings.grid
        has_whole_rows = columns % int(chosen.get(WIDTH, 1)) == 0
        if has_whole_rows and columns * max(rows, int(chosen[GROUP])) < 2**31:
            super().set_knobs(chosen, settings)


class PersistentPrograms(Pass):
    """Has each program do the work of several, in a loop that can be pipelined.

    `persistent.programs` is the most programs to launch. In its place, `persistent.tiles` is the number of
    the script's programs for each. The body becomes a helper, so that no variable outlives its tile.
    """

    def handles(self, subject: str, option: str) -> bool:
        return subject == "persistent"

    def opened(self, code: KernelCode, chosen: Config) -> KernelCode:
        code = with_ids_written_out(code)
        helper = f"{code.kernel}_tile"
        _refuse_names(code, helper, "tile", *_TILE_IDS, *_TILE_COUNTS, *_HELPER_COUNTS)
        if any(place.function == code.kernel for place in code.places(ast.Return)):
            raise Unpatchable("it returns early, which a loop cannot")
        ids = {axis: _TILE_IDS[axis] for axis in _axes_read(code, "program_id")}
        counts = {axis: _HELPER_COUNTS[axis] for axis in _axes_read(code, "num_programs")}
        code = _with_variables(_with_variables(code, "program_id", ids), "num_programs", counts)

        definition = code.definitions[code.kernel]
        text = code.texts[code.kernel]
        first, indent = code.body_start()
        body_line = Position(first.lineno, 0)
        head = text_between(text, Position(1, 0), body_line)
        body = text_between(text, body_line, end_of(definition)) + "\n"
        parameters = definition.args.args
        declared = [ast.unparse(parameter) for parameter in parameters]
        helper_text = f"def {helper}({', '.join([*declared, *ids.values(), *counts.values()])}):\n{body}"
        calling_lines = _calling_lines(
            code.tl, helper, [parameter.arg for parameter in parameters], ids, counts
        )
        kernel_text = head + "".join(f"{indent}{line}\n" for line in calling_lines)

        code = replace(code, texts={**code.texts, code.kernel: kernel_text, helper: helper_text})
        for count in _TILE_COUNTS:
            code = code.with_knob(count, "None", code.kernel, is_constant=False)
        code = code.with_knob(knob_of(STAGES), "None", code.kernel)
        return code.with_knob(knob_of(FLATTEN), "False", code.kernel)

    def set_knobs(self, chosen: Config, settings: KnobSettings) -> None:
        """Leave alone a grid that is too small to share out, or too large to count in 32 bits."""
        tiles = math.prod(settings.grid)
        programs = int(chosen.get(PROGRAMS) or cdiv(tiles, int(chosen[TILES])))
        if not programs < tiles < 2**30:
            return
        settings.knobs |= dict(zip(_TILE_COUNTS, settings.grid, strict=True))
        settings.knobs |= {knob_of(name): chosen[name] for name in (STAGES, FLATTEN) if name in chosen}
        settings.grid = (programs, 1, 1)


def _calling_lines(
    tl: str, helper: str, arguments: list[str], ids: dict[int, str], counts: dict[int, str]
) -> list[str]:
    """Return the new body of a persistent kernel. `ids` and `counts` are those that the helper takes."""
    x, y, z = _TILE_COUNTS
    of_program = [
        *(f"{tl}.program_id({axis})" for axis in ids),
        *(f"{tl}.num_programs({axis})" for axis in counts),
    ]
    ids_in_loop = (f"tile % {x}", f"tile // {x} % {y}", f"tile // ({x} * {y})")
    in_loop = [
        *(ids_in_loop[axis] for axis in ids),
        *(f"{tl}.cast({_TILE_COUNTS[axis]}, {tl}.int32)" for axis in counts),
    ]
    return [
        f"if {x} is None:",
        f"    {helper}({', '.join([*arguments, *of_program])})",
        "else:",
        f"    for tile in {tl}.range(",
        f"        {tl}.program_id(0), {x} * {y} * {z}, {tl}.num_programs(0),",
        f"        num_stages={knob_of(STAGES)}, flatten={knob_of(FLATTEN)},",
        "    ):",
        f"        {helper}({', '.join([*arguments, *in_loop])})",
    ]


def _reads(code: KernelCode, builtin: str) -> dict[ast.Call, int]:
    """Return the kernel's calls of `program_id` or of `num_programs`, each with its axis."""
    axes = {}
    for place in code.calls_of(builtin):
        axis = argument_of(place.node, "axis", position=0)
        if place.function != code.kernel or not isinstance(axis, ast.Constant):
            raise Unpatchable(f"it calls `{builtin}` in a helper, or with an axis that it computes")
        axes[place.node] = int(str(axis.value))
    return axes


def _axes_read(code: KernelCode, builtin: str) -> list[int]:
    return sorted(set(_reads(code, builtin).values()))


def _with_variables(code: KernelCode, builtin: str, variables: dict[int, str]) -> KernelCode:
    """Put a variable in the place of each call of `program_id` or `num_programs` for some axes."""
    calls = _reads(code, builtin)
    edits = [replacement(call, variables[axis]) for call, axis in calls.items() if axis in variables]
    return code.edited(code.kernel, edits)


def _refuse_names(code: KernelCode, *names: str) -> None:
    for name in names:
        if code.uses_name(name):
            raise Unpatchable(f"it has a variable `{name}` already")
