"""Takes out of NVIDIA's machine code what `sin` and its like run only for huge arguments.

Each call has a short loop over a table of the digits of pi, and the code around that loop.
"""

from dataclasses import replace

from perfmodel.lowering.plan import Plan
from perfmodel.program import CodeRegion

AROUND_EACH_LOOP = {"integer": 31, "spill": 4, "other": 3, "special": 2, "double": 1, "float": 1}
"""Their sum is what the counters show to be skipped."""
MAX_LOOP_INSTRUCTIONS = 24


def has_slow_paths(plan: Plan) -> bool:
    return any(operation.kind == "transcendental" for operation in plan.workload.arithmetic)


def without_slow_paths(regions: tuple[CodeRegion, ...]) -> tuple[CodeRegion, ...]:
    kept: list[CodeRegion] = []
    for region in regions:
        if not _is_table_loop(region):
            kept.append(region)
        elif parents := [at for at, own in enumerate(kept) if own.depth == region.depth - 1]:
            kept[parents[-1]] = _shortened(kept[parents[-1]])
    depths = [*(region.depth for region in kept[1:]), 0]
    return tuple(replace(own, innermost=depth <= own.depth) for own, depth in zip(kept, depths, strict=True))


def _is_table_loop(region: CodeRegion) -> bool:
    counts = region.counts
    is_short = region.depth > 0 and region.innermost and sum(counts.values()) <= MAX_LOOP_INSTRUCTIONS
    return is_short and counts.get("load") == 1 and not counts.get("store") and counts.get("float", 0) <= 1


def _shortened(region: CodeRegion) -> CodeRegion:
    counts = {name: max(0, count - AROUND_EACH_LOOP.get(name, 0)) for name, count in region.counts.items()}
    share = sum(counts.values()) / max(1, sum(region.counts.values()))
    return replace(
        region, counts=counts, stall_clocks=region.stall_clocks and round(share * region.stall_clocks)
    )
