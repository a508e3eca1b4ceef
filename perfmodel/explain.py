"""A workload's speed of light (its roofline time), and the source lines that cost the most."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from perfmodel.estimate import Batch
from perfmodel.lowering.costs import COSTS
from perfmodel.lowering.plan import Plan
from perfmodel.lowering.traffic import launch_traffic
from perfmodel.threads.advice import clocks_by_line
from perfmodel.threads.lower import lower_threads
from perfmodel.timing import programs_on_sm
from perfmodel.workload import SECTOR_BYTES, Workload


@dataclass(frozen=True)
class LineCost:
    line: str
    """`file:line`."""
    share: float
    pipeline: str
    """The pipeline with most of the line's cost: tensor, memory or arithmetic."""


def speed_of_light_us(plan: Plan) -> float:
    """The time to move each distinct byte once, or to do the dots, at the data sheet's rates."""
    workload, gpu = plan.workload, plan.gpu
    work = workload.threads
    traffic = vars(lower_threads(workload, work, gpu)) if work else launch_traffic(plan, resident=1)
    memory_us: float = (
        (traffic["first_read_bytes"] + traffic["written_bytes"]) / gpu.dram_bandwidth_gb_s / 1e3
    )
    dots_us = 0.0
    for dtype, flops in _tensor_flops(workload):
        dots_us += (
            flops / (gpu.peak_tflops(dtype) or max(gpu.peak_tflops("fp16"), gpu.peak_tflops("fp32"))) / 1e6
        )
    return max(memory_us, dots_us)


def _tensor_flops(workload: Workload) -> list[tuple[str, float]]:
    """Of the whole launch, each with its data type."""
    if workload.threads:
        return [(dtype, workload.programs * flops) for dtype, flops in workload.threads.tensor_flops.items()]
    return [
        (dot.dtype, 2 * workload.programs * dot.count * dot.elements * _filled(workload))
        for dot in workload.dots
    ]


def arithmetic(batch: Batch) -> tuple[float, float]:
    """The FLOPs of a batch of one and their peak TFLOP/s, counting dots, or else float instructions."""
    gpu, workload, demand = batch.gpu, batch.codes[0].plan.workload, batch.demand
    if products := _tensor_flops(workload):
        return sum(flops for _, flops in products), gpu.peak_tflops(products[0][0]) or gpu.peak_tflops("fp32")
    instructions = demand.programs * (demand.steady.float_instructions + demand.rest.float_instructions)
    return 2 * gpu.warp_size * float(np.take(instructions, 0)), gpu.peak_tflops("fp32")


def _filled(workload: Workload) -> float:
    """The share of the dots' tiles that holds data rather than padding."""
    return min((access.active_share for access in workload.accesses if access.feeds_dot), default=1.0)


def demand_totals(batch: Batch) -> dict[str, float]:
    """Predicted profiler counters for a batch of one configuration."""
    demand, gpu, limits_us = batch.demand, batch.gpu, batch.timing.limits_us
    phases, busy_us = (demand.steady, demand.rest), batch.timing.time_us - limits_us["launch"]
    totals = {
        "device_time_us": busy_us,
        "instructions": demand.programs * sum(phase.instructions for phase in phases),
        "tensor_pct": 100 * batch.tensor_us() / busy_us,
        "occupancy_pct": 100 * programs_on_sm(demand, gpu) * demand.warps / gpu.max_warps_per_sm,
        "l2_bytes": demand.programs * sum(phase.l2_read_bytes + phase.l2_write_bytes for phase in phases),
        "dram_bytes": limits_us["dram"] * 1e3 * gpu.dram_bandwidth_gb_s * gpu.dram_efficiency,
    }
    return {name: float(amounts[0]) for name, amounts in totals.items()}


def line_costs(plan: Plan) -> list[LineCost]:
    """Each line's share of the clocks for which the kernel occupies any pipeline, largest first."""
    workload, gpu = plan.workload, plan.gpu
    clocks: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    clocks.update(clocks_by_line(workload.threads, gpu) if workload.threads else {})
    per_instruction = plan.threads / gpu.issue_lanes_per_clock
    dram_bytes_per_clock = gpu.dram_bandwidth_gb_s * 1e3 / gpu.clock_mhz / gpu.sm_count
    for dot, matrix in plan.matrices:
        on_lanes = matrix.instructions_per_warp * per_instruction
        clocks[dot.line]["tensor"] += dot.count * (matrix.flops / matrix.flops_per_clock or on_lanes)
    for arithmetic in workload.arithmetic:
        cost = COSTS[arithmetic.kind]
        amount = arithmetic.count * plan.place(arithmetic.shape, arithmetic.near_dot)[1]
        amount /= max(plan.vectors, default=1) if arithmetic.addressing else 1
        special = cost.special_lanes * plan.threads / gpu.special_lanes_per_clock
        clocks[arithmetic.line]["arithmetic"] += amount * max(sum(cost) * per_instruction, special)
    for exchange in workload.exchanges:
        steps = plan.place(exchange.shape, exchange.near_dot)[1] * exchange.combine_operations
        clocks[exchange.line]["arithmetic"] += exchange.count * steps * per_instruction
    for access in workload.accesses:
        moved_bytes = access.count * access.sectors * SECTOR_BYTES * access.fresh_share / access.repeats
        own = access.tiles_by_window[-1] / min(workload.programs, 2 ** (len(access.tiles_by_window) - 1))
        from_dram = moved_bytes * own * (not access.rereads) / dram_bytes_per_clock
        clocks[access.line]["memory"] += max(moved_bytes / gpu.l2_bytes_per_clock_per_sm, from_dram)
    clocks.pop("", None)
    total = sum(sum(parts.values()) for parts in clocks.values()) or 1.0
    costs = [
        LineCost(line, sum(parts.values()) / total, max(parts, key=parts.__getitem__))
        for line, parts in clocks.items()
    ]
    return sorted(costs, key=lambda cost: -cost.share)
