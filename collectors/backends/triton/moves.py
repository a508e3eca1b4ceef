"""Finds the transformations that are worth trying on one configuration of a kernel.

A *move* is a few transformations that belong together. It is offered if its pass's condition holds in the
kernel's IR, and if it could change the binary. The search then forecasts, measures and combines moves.
"""

import ast
import math
from collections.abc import Collection, Iterator

from collectors.backends.triton.kernel_facts import KernelFacts
from collectors.backends.triton.tile_sources import tile_sources
from collectors.records.config import Config
from collectors.source.edits import Unpatchable
from collectors.transforms import programs, sizes
from collectors.transforms.hints import is_open, loops_of, range_of
from collectors.transforms.kernel_code import Place
from collectors.transforms.passes import opened
from hardware_specs import GpuSpec
from perfmodel.analysis.ranges import INT32, TRUE, is_integer
from perfmodel.ir.dataflow import ACCESSES, DESCRIPTOR_ACCESSES, DOTS, LOOPS, mask_of
from perfmodel.ir.syntax import Operation
from perfmodel.lowering.matrix import capability

LOOP_STAGES = (2, 3, 4)
UNROLL_FACTORS = (2, 4, 8)
DOT_UNROLL_FACTORS = (2,)
ORDER_GROUPS = (8, 1024)
"""The larger group has the programs go down whole columns."""
TILES_PER_PROGRAM = (2, 8)
MIN_WAVES = 4
"""Programs are merged only if each SM then still has this many."""
DOT_PROGRAMS_PER_SM = (1, 2)
PERSISTENT_WARPS_PER_SM = 32
PERSISTENT_STAGES = 3
_TMA_CAPABILITY = 90


def find_moves(facts: KernelFacts, gpu: GpuSpec, free_integers: Collection[str]) -> list[Config]:
    """Return the moves for a configuration. `free_integers` are the arguments that may be anything."""
    moves = [
        _fixed_integers(facts, free_integers),
        *_loop_moves(facts, gpu),
        _dropped_masks(facts),
        _narrow_offsets(facts),
        *_descriptor_moves(facts, gpu),
        *_order_moves(facts),
        *_persistent_moves(facts, gpu),
    ]
    return [move for move in moves if move and _can_be_written(move, facts)]


def _can_be_written(move: Config, facts: KernelFacts) -> bool:
    try:
        opened(facts.code, move)
    except Unpatchable:
        return False
    return True


# Sizes.


def _fixed_integers(facts: KernelFacts, free_integers: Collection[str]) -> Config:
    """Fix the arguments that are 32-bit integers, as a literal is, or that are declared to be wider."""
    integers = {}
    wide_names = sizes.wide_parameters(facts.code)
    for name, parameter in facts.parameters.items():
        value = facts.call.arguments[name]
        is_plain = type(value) is int and (parameter.type.element == "i32" or name in wide_names)
        if is_plain and parameter.users and name not in free_integers:
            integers[name] = value
    return sizes.fixing(integers) if integers else {}


def _dropped_masks(facts: KernelFacts) -> Config:
    move = {}
    for kind in ("load", "store"):
        for number, place in enumerate(facts.code.calls_of(kind), start=1):
            masks = [mask_of(access) for access in facts.operations_at(place, f"tt.{kind}")]
            are_true = all(mask and facts.ranges[mask] == TRUE for mask in masks)
            if masks and are_true and sizes.mask_argument(place.node, kind):
                move[f"{kind}{number}.unmasked"] = True
    return move


def _narrow_offsets(facts: KernelFacts) -> Config:
    results = [result for operation in facts.flow.operations for result in operation.results]
    wide = [
        value
        for value in [*facts.parameters.values(), *results]
        if is_integer(value) and value.type.bits == 64
    ]
    all_fit = all(facts.ranges[value].is_within(INT32) for value in wide)
    can_narrow = sizes.wide_types(facts.code) or sizes.wide_parameters(facts.code)
    return {sizes.NARROW: True} if facts.knows_its_ids and wide and all_fit and can_narrow else {}


# Loops.


def _loop_moves(facts: KernelFacts, gpu: GpuSpec) -> Iterator[Config]:
    """Give each hint to all the loops that can take it.

    Where those are several, give it to each alone too.
    """
    loops_by_hint: dict[tuple[str, int], list[int]] = {}
    for number, place in enumerate(loops_of(facts.code), start=1):
        for option, value in _hints_for(place, facts, gpu):
            if is_open(range_of(place).node, option):
                loops_by_hint.setdefault((option, value), []).append(number)
    for (option, value), numbers in loops_by_hint.items():
        yield {f"loop{number}.{option}": value for number in numbers}
    for (option, value), numbers in loops_by_hint.items():
        is_middling = value == {"num_stages": LOOP_STAGES[1], "loop_unroll_factor": UNROLL_FACTORS[1]}.get(
            option
        )
        if is_middling and len(numbers) > 1:
            yield from ({f"loop{number}.{option}": value} for number in numbers)


def _hints_for(place: Place[ast.For], facts: KernelFacts, gpu: GpuSpec) -> Iterator[tuple[str, int]]:
    loop = facts.loop_at(place)
    if not loop:
        return
    most_iterations = facts.ranges.most_iterations(loop)
    iterations = math.inf if most_iterations is None else most_iterations
    names = [operation.name for operation in loop.walk()]
    has_dot = any(name in DOTS for name in names)
    if has_dot and _has_tma(gpu) and any(name in DESCRIPTOR_ACCESSES for name in names):
        yield "warp_specialize", True
    if any(name in LOOPS for name in names):
        return
    if _has_unpipelined_load(loop, facts):
        yield from (("num_stages", stages) for stages in LOOP_STAGES if stages <= iterations)
    factors = DOT_UNROLL_FACTORS if has_dot else UNROLL_FACTORS
    yield from (("loop_unroll_factor", factor) for factor in factors if factor <= iterations)


def _has_unpipelined_load(loop: Operation, facts: KernelFacts) -> bool:
    """Return whether a loop has a load that feeds no dot. Triton pipelines those only if the loop asks."""
    dot_operands = [value for inner in loop.walk() if inner.name in DOTS for value in inner.operands[:2]]
    feeding_dots = facts.flow.upstream(dot_operands)
    loads = [inner for inner in loop.walk() if ACCESSES.get(inner.name) == "load"]
    return any(load.results[0] not in feeding_dots for load in loads)


# Memory.


def _descriptor_moves(facts: KernelFacts, gpu: GpuSpec) -> Iterator[Config]:
    if _has_tma(gpu):
        yield {f"load{number}.descriptor": str(source) for number, source in tile_sources(facts).items()}


def _has_tma(gpu: GpuSpec) -> bool:
    return gpu.vendor == "nvidia" and capability(gpu) >= _TMA_CAPABILITY


# Programs.


def _order_moves(facts: KernelFacts) -> Iterator[Config]:
    if not facts.programs_are_free:
        return
    columns, rows, _ = facts.call.grid
    width: Config = {}
    if rows == 1 and (row_length := facts.row_length()):
        width = {programs.WIDTH: row_length}
        rows = columns // row_length
        columns = row_length
    if min(columns, rows) > 1:
        yield from (
            {programs.GROUP: group, **width} for group in sorted({min(rows, size) for size in ORDER_GROUPS})
        )


def _persistent_moves(facts: KernelFacts, gpu: GpuSpec) -> Iterator[Config]:
    if not facts.programs_are_free:
        return
    tiles = math.prod(facts.call.grid)
    names = {operation.name for operation in facts.flow.operations}
    has_loops = not names.isdisjoint(LOOPS)
    if not names.isdisjoint(DOTS) and has_loops:
        counts = [per_sm * gpu.sm_count for per_sm in DOT_PROGRAMS_PER_SM]
        yield from ({programs.PROGRAMS: count, programs.FLATTEN: True} for count in counts if count < tiles)
        return
    for merged in TILES_PER_PROGRAM:
        if tiles >= merged * MIN_WAVES * gpu.sm_count:
            yield {programs.TILES: merged}
    resident = gpu.sm_count * max(1, PERSISTENT_WARPS_PER_SM // facts.warps)
    if tiles >= PERSISTENT_STAGES * resident and not has_loops:
        yield {programs.PROGRAMS: resident, programs.STAGES: PERSISTENT_STAGES}
