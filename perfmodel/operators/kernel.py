"""Building blocks for library kernels, and the simplest kernel: one pass over memory."""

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
"""Instructions issued per arithmetic operation, counting its shared-memory loads and addressing."""
STREAM_TILE_BYTES, STREAM_WARPS = 4096, 4
CHANNEL_THREADS, ROUND_TRIPS_PER_ELEMENT = 512, 1.4
"""The second is set from ResNet-50's batch norms on an H200."""
_NO_DEMAND = Demand(Phase(), Phase(), *[0.0] * (len(fields(Demand)) - 2))


@dataclass(frozen=True)
class LibraryKernel:
    demand: Demand
    launches: Amount = 1.0
    """How often the kernel runs. Zero for the sizes that do not need it."""
    flops: Amount = 0.0
    """The FLOPs of its matrix products, without padding."""
    features: Mapping[str, Amount] = field(default_factory=dict)
    """Ratios that describe the problem and its tiling, for a learned correction."""

    @property
    def reads_operands(self) -> bool:
        """Whether it reads weights or a cache, rather than what another kernel has just written."""
        return bool(np.any(self.demand.steady.prefetches))


def demand_of(gpu: GpuSpec, **amounts: Amount) -> Demand:
    """Build a library kernel's demand. By default it has no spills, no scatter and one program per SM."""
    defaults = {"prefetch_distance": 3, "longest_program": 1, "resident_programs": 1}
    return replace(_NO_DEMAND, **{**defaults, "l1_bytes": gpu.l1_bytes, **amounts})


def traffic(gpu: GpuSpec, read_bytes: Amount, written_bytes: Amount = 0.0, **others: Amount) -> Phase:
    """A phase that moves these bytes in whole vectors. `others` sets further fields of the phase."""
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
    """The fields of a `Phase` that does `flops` of matrix multiplication in the data type `unit`."""
    if unit not in gpu.tensor_flops_per_clock:
        return {"float_instructions": flops / 2 / gpu.warp_size}
    kind = "async_tensor_clocks" if compiler_kind(gpu) in ("wgmma", "tcgen05") else "tensor_clocks"
    return {kind: flops / flops_per_clock(gpu, unit), "background_share": 1.0}


def stream(
    gpu: GpuSpec,
    read_bytes: Amount,
    written_bytes: Amount,
    rows: Amount = None,
    reductions: int = 0,
    launches: Amount = 1.0,
) -> LibraryKernel:
    """A kernel that reads and writes each byte once. With `rows`, each program takes and may reduce one."""
    programs = np.ceil(np.maximum(read_bytes, written_bytes) / STREAM_TILE_BYTES) if rows is None else rows
    programs = np.maximum(programs, 1.0)
    tile_bytes = np.maximum(read_bytes, written_bytes) / programs
    warps = np.clip(2 ** np.ceil(np.log2(tile_bytes / STREAM_TILE_BYTES * STREAM_WARPS / 2 + 1e-9)), 1, 16)
    rest = traffic(
        gpu,
        read_bytes / programs,
        written_bytes / programs,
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
    return LibraryKernel(demand, launches, features={"tile_bytes": tile_bytes, "reductions": reductions})


def channel_sum(gpu: GpuSpec, read_bytes: Amount, channels: Amount, elements: Amount) -> LibraryKernel:
    """PyTorch's own batch norm: a program sums a whole channel, and each thread waits for each element."""
    kernel, warps = (
        stream(gpu, read_bytes, 0 * read_bytes, channels, reductions=1),
        CHANNEL_THREADS / gpu.warp_size,
    )
    round_trips = ROUND_TRIPS_PER_ELEMENT * np.ceil(elements / CHANNEL_THREADS)
    demand = replace(
        kernel.demand,
        rest=replace(kernel.demand.rest, round_trips=round_trips),
        warps=warps,
        resident_programs=gpu.max_warps_per_sm // warps,
    )
    return replace(kernel, demand=demand)


def alignment(size: Amount) -> Amount:
    """The base-2 logarithm of the largest power of two, up to 256, that divides `size`."""
    whole = np.asarray(size).astype(np.int64) | 256
    return np.log2(whole & -whole)
