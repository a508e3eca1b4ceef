"""What this process can see of its software and its GPU."""

import torch

from collectors.launch import Machine
from collectors.measure import timing
from collectors.runtime import triton_api


def describe_machine(probe_gpu: bool) -> Machine:
    versions = Machine(triton_api.VERSION, torch_version=str(torch.__version__))
    if not (probe_gpu and torch.cuda.is_available()):
        return versions
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    target = device.gcnArchName.partition(":")[0] if torch.version.hip else f"sm_{device.major}{device.minor}"
    sizes = device.multi_processor_count, device.L2_cache_size, device.total_memory
    driver_version = timing.telemetry().driver_version()
    return Machine(triton_api.VERSION, device.name, target, *sizes, versions.torch_version, driver_version)
