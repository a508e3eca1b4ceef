"""What this process can see of its software and its GPU."""

from dataclasses import replace
from typing import Any

import torch

from collectors.measure import timing
from collectors.records.machine import Machine
from collectors.runtime import triton_api
from hardware_specs.spec import sms_per_processor


def describe_machine(probe_gpu: bool) -> Machine:
    versions = Machine(triton_api.VERSION, torch_version=str(torch.__version__))
    if not (probe_gpu and torch.cuda.is_available()):
        return versions
    device = torch.cuda.get_device_properties(torch.cuda.current_device())
    return with_device(replace(versions, driver_version=timing.telemetry().driver_version()), device)


def with_device(versions: Machine, device: Any) -> Machine:
    machine = replace(
        versions,
        gpu_name=device.name,
        sm_count=device.multi_processor_count,
        l2_bytes=device.L2_cache_size,
        dram_bytes=device.total_memory,
        clock_mhz=getattr(device, "clock_rate", 0) / 1e3,
    )
    if torch.version.hip:
        target = device.gcnArchName.partition(":")[0]
        return replace(machine, target=target, sm_count=machine.sm_count * sms_per_processor(target))
    bus_bytes, memory_khz = (
        getattr(device, "memory_bus_width", 0) / 8,
        getattr(device, "memory_clock_rate", 0),
    )
    gb_s = 2 * memory_khz * bus_bytes / 1e6
    return replace(machine, target=f"sm_{device.major}{device.minor}", dram_bandwidth_gb_s=gb_s)
