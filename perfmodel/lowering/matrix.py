"""The matrix instruction that Triton picks for a dot on each architecture, and how warps share the tile."""

from dataclasses import dataclass

from hardware_specs import GpuSpec
from perfmodel.lowering.layout import Layout, blocked
from perfmodel.workload import Dot

ASYNCHRONOUS = ("wgmma", "tcgen05")
"""These read their operands from shared memory and run beside the warps that issue them."""


@dataclass(frozen=True)
class MatrixPlan:
    """How one dot is lowered. Amounts are for one execution of it."""

    instruction: str
    """wgmma, tcgen05, mma, mfma, wmma, or fma where no tensor core is used."""
    layout: Layout
    flops: float
    """Includes the work that spare warps duplicate."""
    flops_per_clock: float
    instructions_per_warp: float
    shared_read_bytes: float
    fragment_registers: float
    """Registers per thread that hold operands."""

    @property
    def asynchronous(self) -> bool:
        return self.instruction in ASYNCHRONOUS


def capability(gpu: GpuSpec) -> int:
    """NVIDIA's compute capability times ten, or 0 on AMD."""
    return int(gpu.target.removeprefix("sm_")) if gpu.vendor == "nvidia" else 0


def plan_matrix(dot: Dot, num_warps: int, gpu: GpuSpec) -> MatrixPlan:
    batch, rows, columns, depth = dot.shape
    rates = gpu.tensor_flops_per_clock
    fallback_dtype = "fp32" if dot.bits == 32 else "fp16" if dot.bits <= 16 else ""
    rate = rates.get(dot.dtype) or rates.get(fallback_dtype, 0)
    instruction = _instruction(dot, num_warps, gpu) if rate else "fma"
    element_bytes = dot.bits / 8
    if instruction == "fma":
        layout = blocked((rows, columns), 1, 4, num_warps, gpu.warp_size)
        tall, wide = layout.per_thread
        read_bytes = batch * num_warps * (tall + wide) * depth * element_bytes * gpu.warp_size / 4
        instructions = batch * tall * wide * depth
        return MatrixPlan(instruction, layout, 0, 1, instructions, read_bytes, 4 * (tall + wide))
    down, across = _warp_grid(instruction, dot, num_warps)
    tall, wide = max(16, rows // down), max(8 if gpu.vendor == "nvidia" else 16, columns // across)
    flops = 2.0 * batch * num_warps * tall * wide * depth * dot.passes
    lanes_down = 8 if gpu.vendor == "nvidia" else 16
    lanes = (lanes_down, gpu.warp_size // lanes_down)
    layout = Layout((rows, columns), lanes, (down, across), (tall // lanes[0], wide // lanes[1]))
    left_bytes = 0 if dot.left.from_dot else tall * depth * element_bytes
    right_bytes = wide * depth * element_bytes
    steps = batch * dot.passes * max(1.0, depth * element_bytes / 32)
    if instruction == "tcgen05":
        flops = 2.0 * batch * max(rows, 128) * columns * depth * dot.passes
        read_bytes = (rows + columns * max(1, rows // 128)) * depth * element_bytes
        return MatrixPlan(instruction, layout, flops, rate, steps / num_warps, read_bytes, 0)
    if instruction == "wgmma":
        read_bytes = num_warps * (left_bytes + right_bytes * tall / 64)
        held = 0 if dot.left.direct else tall * depth * element_bytes / 4 / gpu.warp_size
        return MatrixPlan(instruction, layout, flops, rate, steps * tall / 16, read_bytes * dot.passes, held)
    tile = 16 * (8 if instruction == "mma" else 32)
    held = (tall + wide) * min(depth * element_bytes, 128) / 4 / gpu.warp_size
    read_bytes = batch * num_warps * (left_bytes + right_bytes)
    return MatrixPlan(instruction, layout, flops, rate, steps * tall * wide / tile, read_bytes, held)


def _instruction(dot: Dot, num_warps: int, gpu: GpuSpec) -> str:
    batch, rows, columns, _ = dot.shape
    if gpu.vendor == "amd":
        return "mfma" if gpu.warp_size == 64 else "wmma"
    if capability(gpu) < 80 or dot.dtype == "fp32":
        return "fma"
    whole_groups = batch == 1 and rows % 64 == columns % 8 == num_warps % 4 == 0 and dot.bits <= 32
    if whole_groups and capability(gpu) == 90:
        return "wgmma"
    if whole_groups and gpu.tensor_memory_columns and num_warps <= 8 and dot.dtype != "int8":
        return "tcgen05"
    return "mma"


def _warp_grid(instruction: str, dot: Dot, num_warps: int) -> tuple[int, int]:
    _, rows, columns, _ = dot.shape
    if instruction in ASYNCHRONOUS:
        down = num_warps if dot.feeds_dot else min(num_warps, max(4, rows // 16))
    elif (dot.feeds_dot or dot.left.from_dot) and instruction == "mma":
        down = num_warps if rows >= columns else 1
    elif dot.feeds_dot or dot.left.from_dot:
        down = min(num_warps, max(1, rows // 16))
    else:
        down, across = 1, 1
        while down * across < num_warps:
            taller = rows / 16 / down >= columns / 8 / across and down < rows // 16
            down, across = (2 * down, across) if taller else (down, 2 * across)
    return down, num_warps // down
