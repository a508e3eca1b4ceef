"""Removes from the counts of NVIDIA's machine code what `sin` and its like run only for huge arguments.

To reduce a huge argument, each call has a *slow path*: a short loop over a table of the digits of pi, with
some code around that loop. Real data almost never takes it. Left in, it would inflate the instruction counts,
and its loop would be mistaken for one of the kernel's.

The machine code arrives as *regions* in program order: counts of instructions by class, for each loop and for
the code outside all loops. A region's `depth` is the number of loops around it.
"""

from dataclasses import replace

from perfmodel.lowering.plan import Plan
from perfmodel.program import CodeRegion

INSTRUCTIONS_AROUND_LOOP = {"integer": 31, "spill": 4, "other": 3, "special": 2, "double": 1, "float": 1}
"""The part of one slow path that lies outside its loop. The sum is what a profiler shows to be skipped."""
MAX_LOOP_INSTRUCTIONS = 24


def has_slow_paths(plan: Plan) -> bool:
    """Return whether a kernel calls a function that may have a slow path."""
    return any(operation.kind == "transcendental" for operation in plan.workload.arithmetic)


def without_slow_paths(regions: tuple[CodeRegion, ...]) -> tuple[CodeRegion, ...]:
    """Drop each slow path's loop, and take the code around that loop out of the enclosing region."""
    kept: list[CodeRegion] = []
    for region in regions:
        if not _is_table_loop(region):
            kept.append(region)
            continue
        one_level_up = [index for index, other in enumerate(kept) if other.depth == region.depth - 1]
        if one_level_up:
            parent = one_level_up[-1]
            kept[parent] = _without_code_around_loop(kept[parent])

    # A region that held only such loops is now innermost. Any inner loop would come straight after it.
    next_depths = [region.depth for region in kept[1:]] + [0]
    return tuple(
        replace(region, innermost=next_depth <= region.depth)
        for region, next_depth in zip(kept, next_depths, strict=True)
    )


def _is_table_loop(region: CodeRegion) -> bool:
    """Return whether a region looks like a slow path's loop: short, with one load and integer arithmetic."""
    counts = region.counts
    return (
        region.depth > 0
        and region.innermost
        and sum(counts.values()) <= MAX_LOOP_INSTRUCTIONS
        and counts.get("load") == 1
        and not counts.get("store")
        and counts.get("float", 0) <= 1
    )


def _without_code_around_loop(region: CodeRegion) -> CodeRegion:
    """Subtract one slow path's instructions from a region, and scale the region's stalls to match."""
    counts = {
        name: max(0, count - INSTRUCTIONS_AROUND_LOOP.get(name, 0)) for name, count in region.counts.items()
    }
    stall_clocks = region.stall_clocks
    if stall_clocks:
        kept_share = sum(counts.values()) / max(1, sum(region.counts.values()))
        stall_clocks = round(kept_share * stall_clocks)
    return replace(region, counts=counts, stall_clocks=stall_clocks)
