"""Whether a compiled kernel fits a GPU."""

from hardware_specs import GpuSpec
from hardware_specs.spec import sms_per_processor
from perfmodel.program import CompilerFacts

_NVIDIA_GRID = (2**31 - 1, 65535, 65535)


def exceeded_limit(facts: CompilerFacts, num_warps: int, grid: tuple[int, ...], gpu: GpuSpec) -> str | None:
    """Name the first limit that a launch would break, or return None."""
    threads = num_warps * gpu.warp_size
    needs = [
        ("threads", threads, gpu.max_threads_per_block),
        ("bytes of shared memory", facts.shared_bytes, gpu.max_shared_bytes_per_block),
        ("columns of tensor memory", facts.tensor_memory_columns, gpu.tensor_memory_columns),
        ("registers", facts.registers * threads, gpu.registers_per_sm * sms_per_processor(gpu.target)),
    ]
    if gpu.vendor == "nvidia":
        needs += [(f"programs along axis {axis}", size, _NVIDIA_GRID[axis]) for axis, size in enumerate(grid)]
    for resource, needed, limit in needs:
        if needed > limit:
            return f"needs {needed} {resource}, and the {gpu.name} allows {limit}"
    return None
