"""Combines instruction counts, traffic and occupancy into a `Demand`."""

import math
from collections import defaultdict

from perfmodel.calibration import Calibration
from perfmodel.demand import Demand, Phase
from perfmodel.lowering.instructions import CLASSES, SCHEDULE, Tallies, counted_mix, forecast_mix
from perfmodel.lowering.matrix import capability
from perfmodel.lowering.plan import Plan
from perfmodel.lowering.resources import resident_programs
from perfmodel.lowering.slow_paths import has_slow_paths
from perfmodel.lowering.traffic import free_l1_bytes, launch_traffic, program_traffic
from perfmodel.program import CompilerFacts
from perfmodel.workload import TOP_LEVEL

SHUFFLE_BYTES_PER_LANE = 4


def instruction_mix(plan: Plan, terms: Tallies, facts: CompilerFacts, calibration: Calibration) -> Tallies:
    """Count instructions in the machine code of `facts`, and forecast whatever that does not show."""
    mix = forecast_mix(plan, terms, facts, calibration)
    if not facts.regions or (has_slow_paths(plan) and plan.gpu.vendor == "amd"):
        return mix
    counted = counted_mix(plan, terms, facts.regions)
    for name in SCHEDULE:
        if getattr(facts.regions[0], name) is None:
            for loop in list(mix):
                counted[loop][name] = mix[loop][name]
    return counted


def lower(plan: Plan, terms: Tallies, facts: CompilerFacts, mix: Tallies) -> Demand:
    """Build the demand. `terms` come from `tally_ir`, and `facts` and `mix` may be real or forecast."""
    workload, gpu, busy = plan.workload, plan.gpu, plan.busy_share
    resident = resident_programs(facts, plan.warps, gpu)
    loads = program_traffic(plan, facts, resident, mix)
    _add_instructions(loads, plan, terms, mix)
    _add_matrices(loads, plan)
    distances = [plan.prefetch_distance(index) for index, stages in enumerate(plan.stages) if stages > 1]
    for loop in plan.prefetching_loops:  # The first tiles of each run of the loop are waited for.
        loads[TOP_LEVEL]["round_trips"] += workload.loops[loop].entries
    code = sum(mix[loop][name] / max(1.0, terms[loop]["iterations"]) for loop in mix for name in CLASSES)
    on_sm = min(resident, math.ceil(workload.programs * busy / gpu.sm_count))
    return Demand(
        steady=_phase([loads[loop] for loop in plan.prefetching_loops], busy),
        rest=_phase([tally for loop, tally in loads.items() if loop not in plan.prefetching_loops], busy),
        prefetch_distance=min(distances, default=1),
        programs=max(1.0, round(workload.programs * busy, 3)),
        idle_programs=workload.programs * (1 - busy),
        longest_program=max(1.0, workload.longest_program * busy),
        warps=plan.warps,
        resident_programs=resident,
        code_instructions=code,
        l1_bytes=free_l1_bytes(gpu, facts, resident),
        spill_bytes_per_sm=on_sm * plan.threads * facts.spill_bytes,
        **launch_traffic(plan, resident),
    )


def _add_instructions(loads: Tallies, plan: Plan, terms: Tallies, mix: Tallies) -> None:
    for loop, counts in mix.items():
        tally = loads[loop]
        tally["instructions"] += plan.warps * sum(counts[name] for name in CLASSES)
        for name in ("float", "integer", "special", "double", "spill"):
            tally[f"{name}_instructions"] += plan.warps * counts[name]
        tally["memory_instructions"] += plan.warps * (counts["load"] + counts["store"] + counts["shared"])
        thread_bytes = counts["shuffle"] * SHUFFLE_BYTES_PER_LANE + counts["shared_bytes"]
        tally["shared_bytes"] += plan.threads * thread_bytes
        if counts["shared_bytes"] <= 8 * counts["shared"]:  # Not the vectors of a change of layout.
            tally["conflicted_bytes"] += plan.threads * counts["shared_bytes"] * _conflicts(plan, loop)
        tally["stall_clocks"] += counts["stall_clocks"]
        tally["tensor_waits"] += counts["tensor_waits"]
        tally["barriers"] += counts["barrier"]
    for loop, counts in terms.items():
        loads[loop]["shuffle_steps"] += counts["shuffle_steps"]
        loads[loop]["prefetches"] += counts["prefetches"]
    for access, stages in zip(plan.workload.accesses, plan.stages, strict=True):
        if stages > 1 or access.descriptor:  # Copied to shared memory without passing through registers.
            loads[access.loop]["shared_bytes"] += access.total_bytes


def _conflicts(plan: Plan, loop: int) -> float:
    """Further turns for each access to the partial results of warps, which lie a power of two apart."""
    exchanges = (own for own in plan.workload.exchanges if own.loop == loop and not own.near_dot)
    reductions = (own for own in exchanges if own.kind == "reduce" and own.shape[own.axis] > 2)  # Not sorts.
    results = max((own.elements // own.shape[own.axis] for own in reductions), default=0)
    return min(max(0.0, results / 8 - 1), plan.gpu.warp_size / 2)


def _add_matrices(loads: Tallies, plan: Plan) -> None:
    has_newer = capability(plan.gpu) == 90 or plan.gpu.tensor_memory_columns
    for dot, matrix in plan.matrices:
        tally, clocks = loads[dot.loop], dot.count * matrix.flops / matrix.flops_per_clock
        kind = "async_tensor" if matrix.asynchronous else "legacy_tensor" if has_newer else "tensor"
        tally[f"{kind}_clocks"] += clocks
        tally["shared_bytes"] += dot.count * matrix.shared_read_bytes * matrix.asynchronous
        behind = matrix.asynchronous and dot.accumulates_only and dot.loop in plan.prefetching_loops
        behind = behind and dot.left.direct and dot.right.direct
        tally["background_clocks"] += clocks * behind
        tally["dots"] += dot.count * (not behind)


def _phase(tallies: list[defaultdict[str, float]], busy_share: float) -> Phase:
    totals: dict[str, float] = defaultdict(float)
    for tally in tallies:
        for name, amount in tally.items():
            totals[name] += amount / busy_share
    background = totals.pop("background_clocks", 0.0)
    totals["background_share"] = background and background / totals["async_tensor_clocks"]
    return Phase(**totals)
