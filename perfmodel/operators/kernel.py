"""What the kernels of all operators have in common, and the simplest one: a pass over memory."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields, replace

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import compiler_kind
from perfmodel.demand import Demand, Phase
from perfmodel.timing import Amount
from perfmodel.workload import LINE_BYTES

VECTOR_BYTES = 16
INSTRUCTIONS_PER_OPERATION = 1.3
"""With the loads from shared memory and the addressing that go with it."""
STREAM_TILE_BYTES, STREAM_WARPS = 4096, 4
_NO_DEMAND = Demand(Phase(), Phase(), *[0.0] * (len(fields(Demand)) - 2))


@dataclass(frozen=True)
class LibraryKernel:
    demand: Demand
    launches: Amount = 1.0
    """Zero for the sizes that do without it."""
    flops: Amount = 0.0
    """Of matrix products, without any padding."""
    traits: Mapping[str, Amount] = field(default_factory=dict)
    """Ratios that describe the problem and its tiling, for a learned correction."""

    @property
    def reads_operands(self) -> bool:
        """Whether it reads weights or a cache, rather than what another kernel has just written."""
        return bool(np.any(self.demand.steady.prefetches))


def demand_of(gpu: GpuSpec, **amounts: Amount) -> Demand:
    """A library's kernel neither spills nor scatters, and has one program on each SM unless it says so."""
    usual: dict[str, Amount] = {
        "prefetch_distance": 3,
        "longest_program": 1,
        "resident_programs": 1,
        "l1_bytes": gpu.l1_bytes,
    }
    return replace(_NO_DEMAND, **(usual | amounts))


def traffic(gpu: GpuSpec, read_bytes: Amount, written_bytes: Amount = 0.0, **others: Amount) -> Phase:
    """A phase with the instructions that move so much in whole vectors, and with `others` added."""
    moves = (read_bytes + written_bytes) / (VECTOR_BYTES * gpu.warp_size)
    arithmetic = others.get("float_instructions", 0.0) + others.get("special_instructions", 0.0)
    return Phase(
        instructions=2 * moves + INSTRUCTIONS_PER_OPERATION * arithmetic,
        memory_instructions=moves,
        l2_read_bytes=read_bytes,
        l2_write_bytes=written_bytes,
        l2_lines=(read_bytes + written_bytes) / LINE_BYTES,
        **others,
    )


def flops_per_clock(gpu: GpuSpec, unit: str) -> float:
    return gpu.tensor_flops_per_clock.get(unit) or 2 * gpu.fp32_lanes_per_clock


def multiplying(gpu: GpuSpec, unit: str, flops: Amount) -> dict[str, Amount]:
    """The fields of a `Phase` that does so many operations."""
    if unit not in gpu.tensor_flops_per_clock:
        return {"float_instructions": flops / 2 / gpu.warp_size}
    kind = "async_tensor_clocks" if compiler_kind(gpu) in ("wgmma", "tcgen05") else "tensor_clocks"
    return {kind: flops / flops_per_clock(gpu, unit), "background_share": 1.0}


def stream(
    gpu: GpuSpec, read_bytes: Amount, written_bytes: Amount, rows: Amount = None, reductions: int = 0
) -> LibraryKernel:
    """Reads and writes everything once. With `rows`, a program takes one, and may reduce along it."""
    programs = np.ceil(np.maximum(read_bytes, written_bytes) / STREAM_TILE_BYTES) if rows is None else rows
    programs = np.maximum(programs, 1.0)
    tile_bytes = np.maximum(read_bytes, written_bytes) / programs
    warps = np.clip(2 ** np.ceil(np.log2(tile_bytes / STREAM_TILE_BYTES * STREAM_WARPS / 2 + 1e-9)), 1, 16)
    rest = traffic(
        gpu,
        *(read_bytes / programs, written_bytes / programs),
        float_instructions=(1 + reductions) * tile_bytes / gpu.warp_size,
        round_trips=np.ceil(tile_bytes / (warps * gpu.warp_size * 8 * VECTOR_BYTES)),
        barriers=2.0 * reductions,
        shuffle_steps=7.0 * reductions,
    )
    demand = demand_of(
        gpu,
        rest=rest,
        programs=programs,
        warps=warps,
        resident_programs=np.minimum(gpu.max_blocks_per_sm, gpu.max_warps_per_sm // warps),
        first_read_bytes=read_bytes,
        written_bytes=written_bytes,
    )
    return LibraryKernel(demand, traits={"tile_bytes": tile_bytes, "reductions": reductions})


def alignment(size: Amount) -> Amount:
    """The power of two that divides a size, up to 256."""
    whole = np.asarray(size).astype(np.int64) | 256
    return np.log2(whole & -whole)
