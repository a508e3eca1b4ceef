"""Describes the software and the GPU that this process can see."""

from dataclasses import replace
from typing import Any

import torch

from collectors.measure import timing
from collectors.records.machine import Machine
from collectors.runtime import triton_api
from hardware_specs.spec import sms_per_processor

TRANSFERS_PER_MEMORY_CLOCK = 2


def describe_machine(probe_gpu: bool) -> Machine:
    """Return the installed versions. With `probe_gpu`, start the driver and add the GPU, if there is one."""
    versions = Machine(triton_api.VERSION, torch_version=str(torch.__version__))
    if not (probe_gpu and torch.cuda.is_available()):
        return versions
    properties = torch.cuda.get_device_properties(torch.cuda.current_device())
    return with_device(replace(versions, driver_version=timing.telemetry().driver_version()), properties)


def with_device(versions: Machine, properties: Any) -> Machine:
    """Add what torch's properties of a device say. Older versions of torch lack the clocks."""
    machine = replace(
        versions,
        gpu_name=properties.name,
        sm_count=properties.multi_processor_count,
        l2_bytes=properties.L2_cache_size,
        dram_bytes=properties.total_memory,
        clock_mhz=getattr(properties, "clock_rate", 0) / 1e3,
    )
    if torch.version.hip:
        target = properties.gcnArchName.partition(":")[0]
        return replace(machine, target=target, sm_count=machine.sm_count * sms_per_processor(target))
    bus_bytes = getattr(properties, "memory_bus_width", 0) / 8
    memory_khz = getattr(properties, "memory_clock_rate", 0)
    return replace(
        machine,
        target=f"sm_{properties.major}{properties.minor}",
        dram_bandwidth_gb_s=TRANSFERS_PER_MEMORY_CLOCK * memory_khz * bus_bytes / 1e6,
    )
