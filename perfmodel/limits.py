"""Checks whether a kernel's launch fits within a GPU's hard limits, which the driver would enforce.

The tuner uses the answer to drop a configuration without running it.
"""

from hardware_specs import GpuSpec
from hardware_specs.spec import sms_per_processor
from perfmodel.program import CompilerFacts

_NVIDIA_MAX_GRID = (2**31 - 1, 65535, 65535)
"""The most programs (thread blocks) along each axis of a grid."""


def exceeded_limit(facts: CompilerFacts, num_warps: int, grid: tuple[int, ...], gpu: GpuSpec) -> str | None:
    """Describe the first limit that a launch would break, or return None if the launch fits.

    `facts` give the registers and memory that the kernel uses. The description follows a subject, as in
    "needs 2048 threads, and the H100 allows 1024".
    """
    threads = num_warps * gpu.warp_size
    max_registers = gpu.registers_per_sm * sms_per_processor(gpu.target)
    # Each entry is a resource, the amount that one program needs, and the GPU's limit.
    needs = [
        ("threads", threads, gpu.max_threads_per_block),
        ("bytes of shared memory", facts.shared_bytes, gpu.max_shared_bytes_per_block),
        ("columns of tensor memory", facts.tensor_memory_columns, gpu.tensor_memory_columns),
        ("registers", facts.registers * threads, max_registers),
    ]
    if gpu.vendor == "nvidia":
        for axis, size in enumerate(grid):
            needs.append((f"programs along axis {axis}", size, _NVIDIA_MAX_GRID[axis]))

    for resource, needed, limit in needs:
        if needed > limit:
            return f"needs {needed} {resource}, and the {gpu.name} allows {limit}"
    return None
