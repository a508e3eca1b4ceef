"""The features of a configuration that the learned models read.

Each feature is a ratio or a count of the kernel's own, never a name or a GPU's absolute rate. That is what
lets a correction move between kernels and between GPUs.
"""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np

from hardware_specs.spec import CORRECTION_TERMS, GpuSpec
from perfmodel.demand import Demand
from perfmodel.estimate import Batch, Code
from perfmodel.lowering.instructions import CLASSES, Tallies
from perfmodel.lowering.plan import Plan
from perfmodel.timing import Timing, programs_on_sm
from perfmodel.workload import LINE_BYTES, SECTOR_BYTES
from surrogate.model.trees import Columns


def features(batch: Batch) -> Columns:
    own = Columns.of_rows([_own_features(code) for code in batch.codes])
    method = {"cold": batch.method == "cold", "graph": batch.method == "graph"}
    own_columns = dict(zip(own.names, own.values.T, strict=True))
    return demand_features(batch.demand, batch.timing, batch.gpu, own_columns | method)


def demand_features(demand: Demand, timing: Timing, gpu: GpuSpec, own: Mapping[str, Any]) -> Columns:
    """Features common to Triton kernels and library operators, plus the caller's own in `own`."""

    def total(name: str) -> Any:
        return getattr(demand.steady, name) + getattr(demand.rest, name)

    def per(amount: Any, unit: Any) -> Any:
        return amount / np.maximum(unit, 1e-6)

    instructions, moved_bytes = total("instructions"), total("l2_read_bytes") + total("l2_write_bytes")
    distinct_bytes = demand.first_read_bytes + demand.written_bytes
    on_sm = programs_on_sm(demand, gpu)
    waves = demand.programs / (demand.resident_programs * gpu.sm_count)
    busy_us = timing.time_us - timing.limits_us["launch"]
    return Columns.of(
        {
            **{f"limit_{name}": per(time_us, timing.time_us) for name, time_us in timing.limits_us.items()},
            **{f"chain_{name}": share for name, share in timing.chain_shares.items()},
            **own,
            "latency_of_busy": per(timing.limits_us["latency"], busy_us),
            "programs_per_sm": demand.programs / gpu.sm_count,
            "programs_on_sm": on_sm,
            "occupancy": on_sm * demand.warps / gpu.max_warps_per_sm,
            "waves": waves,
            "wave_fill": waves / np.ceil(waves),
            "warps": demand.warps,
            "longest_program": demand.longest_program,
            "idle_programs": demand.idle_programs / demand.programs,
            "prefetch_distance": demand.prefetch_distance * (demand.steady.prefetches > 0),
            "code_instructions": demand.code_instructions,
            "instructions_per_warp": instructions / demand.warps,
            **{
                f"{name}_share": per(total(f"{name}_instructions"), instructions)
                for name in ("float", "integer", "special", "memory", "spill", "atomic")
            },
            "stalls_per_instruction": per(total("stall_clocks") * demand.warps, instructions),
            "barriers_per_instruction": per(total("barriers") * demand.warps, instructions),
            "shuffles_per_instruction": per(total("shuffle_steps") * demand.warps, instructions),
            "cached_trips": per(total("cached_round_trips"), total("round_trips") + 1),
            "lines_per_request": per(total("l1_lines"), total("l1_requests")),
            "line_fill": per(moved_bytes, total("l2_lines") * LINE_BYTES),
            "partial_sectors": per(total("partial_sectors") * SECTOR_BYTES, moved_bytes),
            "straddled_sectors": per(total("straddled_sectors") * SECTOR_BYTES, moved_bytes),
            "bytes_per_trip": per(total("l2_read_bytes") * on_sm, total("round_trips") + total("prefetches")),
            "written_share": per(demand.written_bytes, distinct_bytes),
            "l2_reuse": per(moved_bytes * demand.programs, distinct_bytes),
            "footprint_in_l2": distinct_bytes / gpu.l2_bytes,
            "wave_in_l2": demand.wave_bytes / gpu.l2_bytes,
            "refetched": per(demand.refetch_bytes, distinct_bytes),
            "reread": per(demand.reread_bytes, distinct_bytes),
            "reread_in_l2": demand.reread_distance_bytes / gpu.l2_bytes,
            "scattered_reads": per(demand.scattered_read_bytes, distinct_bytes),
            "scattered_writes": per(demand.scattered_write_bytes, distinct_bytes),
            "conflicted": per(total("conflicted_bytes"), total("shared_bytes")),
            "unfilled": per(demand.unfilled_bytes, distinct_bytes),
            "contended": per(demand.contended_atomics, demand.programs * total("atomic_sectors")),
            "free_l1": demand.l1_bytes / gpu.l1_bytes,
            "spills_in_l1": demand.spill_bytes_per_sm / demand.l1_bytes,
        }
    )


def correction_terms(columns: Columns) -> Columns:
    """The terms of a calibrated spec's `correction`: a constant, and the shares of some limits."""
    shares = columns.select([f"limit_{name}" for name in CORRECTION_TERMS[1:]])
    return Columns(CORRECTION_TERMS, np.column_stack([np.ones(len(shares)), shares]))


def _own_features(code: Code) -> dict[str, float]:
    plan, workload = code.plan, code.plan.workload
    sizes = [access.total_bytes for access in workload.accesses]

    def mean(values: list[float]) -> float:
        return sum(size * value for size, value in zip(sizes, values, strict=True)) / (sum(sizes) or 1)

    accesses, matrices = workload.accesses, [matrix for _, matrix in plan.matrices]
    useful_flops = sum(2 * dot.elements for dot in workload.dots)
    vectors = zip(plan.vectors, accesses, strict=True)
    sector_fills = [access.distinct_bytes / (access.sectors * SECTOR_BYTES or 1) for access in accesses]
    return {
        "registers": code.facts.registers,
        "spill_bytes": code.facts.spill_bytes,
        "iterations": max((loop.iterations for loop in workload.loops), default=0),
        "asynchronous": any(matrix.asynchronous for matrix in matrices),
        "dots": len(matrices),
        "duplicated_flops": sum(matrix.flops for matrix in matrices) / (useful_flops or 1),
        "warp_tile_elements": max((math.prod(matrix.layout.per_thread) for matrix in matrices), default=0),
        "vector_bytes": mean([vector * access.element_bytes for vector, access in vectors]),
        "run_bytes": mean([access.run_bytes for access in accesses]),
        "active_share": mean([access.active_share for access in accesses]),
        "sector_fill": mean(sector_fills),
        "duplicate_threads": mean([min(1, access.elements / plan.threads) for access in accesses]),
        "indirection": mean([access.depth for access in accesses]),
        "request_lines": mean([_lines_over_least(plan, index) for index in range(len(accesses))]),
        "creeping": mean([0 < (access.step_bytes or 0) < SECTOR_BYTES for access in accesses]),
        "fresh_share": mean([access.fresh_share / access.repeats for access in accesses]),
        "axes": len({access.axis for access in accesses if access.elements > max(access.shape, default=1)}),
        "ordered_atomics": mean([access.awaited for access in accesses]),
        "guesses": len(workload.assumptions),
        "unknown_operations": len(workload.unknown_operations),
        **_code_features(code),
    }


def _lines_over_least(plan: Plan, index: int) -> float:
    requests = plan.requests(index)
    return requests.lines / max(plan.workload.accesses[index].lines, 1e-9) if requests else 1.0


def _code_features(code: Code) -> dict[str, float]:
    plan, workload = code.plan, code.plan.workload

    def total(name: str, tallies: Tallies = code.mix) -> float:
        return sum(tally.get(name, 0.0) for tally in tallies.values())

    instructions = sum(map(total, CLASSES)) or 1
    tile = max((operation.elements for operation in workload.arithmetic), default=1)
    slow = (own.count * own.elements for own in workload.arithmetic if own.kind == "transcendental")
    return {
        **{f"{name}_instructions": total(name) / instructions for name in ("shared", "shuffle", "double")},
        "shared_access_bytes": total("shared_bytes") / (total("shared") or 1),
        "repeated_loads": total("load") / (total("load", code.terms) or 1),
        "broadcast_loads": total("broadcast_loads", code.terms) / instructions,
        "broadcast": tile / (plan.largest_access or 1),
        "tile_per_thread": tile / plan.threads,
        "reduced_results": max((own.elements / own.shape[own.axis] for own in workload.exchanges), default=0),
        "scans": any(own.kind == "scan" for own in workload.exchanges),
        "transcendentals": sum(slow) / plan.threads / instructions,
    }
