"""Figures that explain a kernel's predicted time to the user. No prediction depends on them.

- `speed_of_light_us` is the roofline time, which no implementation of the same work can beat.
- `arithmetic` gives the FLOPs and their peak rate, which place a kernel on a roofline plot.
- `demand_totals` predicts a profiler's counters, for comparison with a real profile.
- `line_costs` says which lines of the source cost the most.

A `Plan` is one configuration of a kernel on one GPU, and its workload lists what the kernel does. A `Batch`
holds configurations with their predicted demand and time. A *dot* is a matrix product, and a *program* is
one block of threads. `workload.threads` is set for a CUDA or HIP kernel, and None for a Triton kernel.
"""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.estimate import Batch
from perfmodel.lowering.costs import COSTS
from perfmodel.lowering.launch_traffic import launch_traffic
from perfmodel.lowering.plan import Plan
from perfmodel.threads.advice import clocks_by_line
from perfmodel.threads.lower import lower_threads
from perfmodel.timing import programs_on_sm
from perfmodel.workload import SECTOR_BYTES, Workload

_FLOPS_PER_MULTIPLY_ADD = 2


@dataclass(frozen=True)
class LineCost:
    """The cost of one line of a kernel's source."""

    line: str
    """`file:line`."""
    share: float
    """The line's share of the cost of all lines."""
    pipeline: str
    """The pipeline with most of the line's cost: tensor, memory or arithmetic."""


def speed_of_light_us(plan: Plan) -> float:
    """Return the time to move each distinct byte once, or to do the dots, at the data sheet's rates."""
    memory_us = _distinct_bytes(plan) / plan.gpu.dram_bandwidth_gb_s / 1e3
    dots_us = 0.0
    for dtype, flops in _dot_flops(plan.workload):
        dots_us += flops / _dot_peak_tflops(dtype, plan.gpu) / 1e6
    return max(memory_us, dots_us)


def _distinct_bytes(plan: Plan) -> float:
    """Return the distinct bytes that a launch reads, plus the distinct bytes that it writes."""
    workload = plan.workload
    if workload.threads:
        demand = lower_threads(workload, workload.threads, plan.gpu)
        return demand.first_read_bytes + demand.written_bytes
    traffic = launch_traffic(plan, resident=1)
    return traffic.first_read_bytes + traffic.written_bytes


def _dot_peak_tflops(dtype: str, gpu: GpuSpec) -> float:
    """Return the peak for a data type. A type that the GPU lacks is converted to fp16 or fp32."""
    return gpu.peak_tflops(dtype) or max(gpu.peak_tflops("fp16"), gpu.peak_tflops("fp32"))


def _dot_flops(workload: Workload) -> list[tuple[str, float]]:
    """Return the data type and the FLOPs of each dot, for the whole launch and without padding."""
    if workload.threads:
        return [(dtype, workload.programs * flops) for dtype, flops in workload.threads.tensor_flops.items()]
    operand_loads = [access for access in workload.accesses if access.feeds_dot]
    unpadded_share = min((load.active_share for load in operand_loads), default=1.0)
    return [
        (dot.dtype, _FLOPS_PER_MULTIPLY_ADD * workload.programs * dot.count * dot.elements * unpadded_share)
        for dot in workload.dots
    ]


def flops_and_peak(batch: Batch) -> tuple[float, float]:
    """Return the FLOPs of a batch's only configuration, and the GPU's peak TFLOP/s for such work.

    The FLOPs are those of the dots. In a kernel with no dot, each float instruction is a multiply-add.
    """
    gpu = batch.gpu
    dot_flops = _dot_flops(batch.codes[0].plan.workload)
    if dot_flops:
        first_dtype, _ = dot_flops[0]
        total_flops = sum(flops for _, flops in dot_flops)
        return total_flops, gpu.peak_tflops(first_dtype) or gpu.peak_tflops("fp32")

    demand = batch.demand
    instructions = demand.programs * (
        demand.steady.float_instructions + demand.unpipelined.float_instructions
    )
    total_flops = _FLOPS_PER_MULTIPLY_ADD * gpu.warp_size * float(np.take(instructions, 0))
    return total_flops, gpu.peak_tflops("fp32")


def demand_totals(batch: Batch) -> dict[str, float]:
    """Predict the counters that a profiler would show for a batch's only configuration."""
    demand = batch.demand
    gpu = batch.gpu
    limits_us = batch.timing.limits_us
    phases = (demand.steady, demand.unpipelined)
    device_time_us = batch.timing.time_us - limits_us["launch"]
    totals = {
        "device_time_us": device_time_us,
        "instructions": demand.programs * sum(phase.instructions for phase in phases),
        "tensor_pct": 100 * batch.tensor_us() / device_time_us,
        "occupancy_pct": 100 * programs_on_sm(demand, gpu) * demand.warps / gpu.max_warps_per_sm,
        "l2_bytes": demand.programs * sum(phase.l2_read_bytes + phase.l2_write_bytes for phase in phases),
        "dram_bytes": limits_us["dram"] * 1e3 * gpu.dram_bandwidth_gb_s * gpu.dram_efficiency,
    }
    return {name: float(amounts[0]) for name, amounts in totals.items()}


def line_costs(plan: Plan) -> list[LineCost]:
    """Return each source line's share of the clocks for which a pipeline is occupied, largest first.

    Overlap between the pipelines is ignored, so the shares are of work, not of elapsed time.
    """
    clocks: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    if plan.workload.threads:
        clocks.update(clocks_by_line(plan.workload.threads, plan.gpu))
    for line, amount in _dot_clocks(plan):
        clocks[line]["tensor"] += amount
    for line, amount in _arithmetic_clocks(plan):
        clocks[line]["arithmetic"] += amount
    for line, amount in _memory_clocks(plan):
        clocks[line]["memory"] += amount
    clocks.pop("", None)  # The operations that have no line in the user's source.

    total_clocks = sum(sum(by_pipeline.values()) for by_pipeline in clocks.values()) or 1.0
    costs = []
    for line, by_pipeline in clocks.items():
        share = sum(by_pipeline.values()) / total_clocks
        busiest_pipeline = max(by_pipeline, key=by_pipeline.__getitem__)
        costs.append(LineCost(line=line, share=share, pipeline=busiest_pipeline))
    return sorted(costs, key=lambda cost: -cost.share)


def _issue_clocks(plan: Plan) -> float:
    """Return the clocks that an SM takes to issue one instruction for every thread of a program."""
    return plan.threads / plan.gpu.issue_lanes_per_clock


def _dot_clocks(plan: Plan) -> Iterator[tuple[str, float]]:
    """Yield the source line of each dot, and the dot's clocks in one program."""
    for dot, matrix in plan.matrices:
        if matrix.flops:
            clocks = matrix.flops / matrix.flops_per_clock
        else:  # The dot runs on the ordinary lanes.
            clocks = matrix.instructions_per_warp * _issue_clocks(plan)
        yield dot.line, dot.count * clocks


def _arithmetic_clocks(plan: Plan) -> Iterator[tuple[str, float]]:
    """Yield the source line of each elementwise operation and reduction, and its clocks in one program."""
    for operation in plan.workload.arithmetic:
        cost = COSTS[operation.kind]
        elements = operation.count * plan.elements_per_thread(operation)
        if operation.addressing:
            elements /= plan.widest_vector  # Only the first element of a vector needs an address.
        issue_clocks = sum(cost) * _issue_clocks(plan)
        special_clocks = cost.special_lanes * plan.threads / plan.gpu.special_lanes_per_clock
        yield operation.line, elements * max(issue_clocks, special_clocks)
    for exchange in plan.workload.exchanges:
        instructions = plan.elements_per_thread(exchange) * exchange.combine_operations
        yield exchange.line, exchange.count * instructions * _issue_clocks(plan)


def _memory_clocks(plan: Plan) -> Iterator[tuple[str, float]]:
    """Yield the source line of each load, store and atomic, and its clocks of L2 or DRAM in one program."""
    gpu = plan.gpu
    dram_bytes_per_clock_per_sm = gpu.dram_bandwidth_gb_s * 1e3 / gpu.clock_mhz / gpu.sm_count
    for access in plan.workload.accesses:
        moved_bytes = access.count * access.sectors * SECTOR_BYTES * access.fresh_share / access.repeats
        l2_clocks = moved_bytes / gpu.l2_bytes_per_clock_per_sm
        dram_clocks = 0.0
        if not access.rereads:
            # DRAM supplies a tile once, however many programs use it. `tiles_by_window` counts the distinct
            # tiles among 1, 2, 4, ... programs.
            widest_window = min(plan.workload.programs, 2 ** (len(access.tiles_by_window) - 1))
            tiles_per_program = access.tiles_by_window[-1] / widest_window
            dram_clocks = moved_bytes * tiles_per_program / dram_bytes_per_clock_per_sm
        yield access.line, max(l2_clocks, dram_clocks)
