"""What this process can see of its software and its GPU."""

from typing import Any

import torch

from collectors.measure import timing
from collectors.runtime import triton_api


def describe_machine(probe_gpu: bool) -> dict[str, Any]:
    """The fields of a `collectors.process.worker_pool.Machine`."""
    found: dict[str, Any] = {"triton_version": triton_api.VERSION, "torch_version": str(torch.__version__)}
    if probe_gpu and torch.cuda.is_available():
        device = torch.cuda.get_device_properties(torch.cuda.current_device())
        target = (
            device.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{device.major}{device.minor}"
        )
        found |= {"gpu_name": device.name, "target": target, "sm_count": device.multi_processor_count}
        found |= {"l2_bytes": device.L2_cache_size, "dram_bytes": device.total_memory}
        found["driver_version"] = timing.telemetry().driver_version()
    return found
