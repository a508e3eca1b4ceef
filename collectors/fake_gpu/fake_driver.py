"""A Triton driver for a GPU that is absent. It compiles for real, and launches nothing."""

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch
import triton

from collectors.disasm.cubin import read_cubin
from collectors.runtime.triton_api import GPUTarget
from hardware_specs import GpuSpec
from hardware_specs.spec import sms_per_processor
from perfmodel.lowering.matrix import capability


class FakeDriver:
    def __init__(self, gpu: GpuSpec) -> None:
        nvidia = gpu.vendor == "nvidia"
        architecture = capability(gpu) if nvidia else gpu.target
        self._target = GPUTarget("cuda" if nvidia else "hip", architecture, gpu.warp_size)
        properties = {
            "max_shared_mem": gpu.max_shared_bytes_per_block,
            "max_num_regs": gpu.registers_per_sm,
            "multiprocessor_count": gpu.sm_count // sms_per_processor(gpu.target),
            "warpSize": gpu.warp_size,
            "sm_clock_rate": int(gpu.clock_mhz * 1000),
            "max_threads_per_sm": gpu.max_warps_per_sm * gpu.warp_size,
            "arch": gpu.target,
        }
        self.utils = SimpleNamespace(
            get_device_properties=lambda device=0: properties,
            load_binary=lambda name, binary, *_: (1, 1, *_registers(binary, gpu), gpu.max_threads_per_block),
        )

    def launcher_cls(self, *_: Any) -> Callable[..., None]:
        return lambda *_: None

    def get_current_target(self) -> Any:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int = 0) -> int:
        return 0

    def get_active_torch_device(self) -> Any:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> Any:
        return torch.cuda

    def get_benchmarker(self) -> Any:
        return triton.testing.do_bench

    def get_empty_cache_for_benchmark(self) -> None:
        pass

    def clear_cache(self, cache: None) -> None:
        pass


def _registers(binary: bytes, gpu: GpuSpec) -> tuple[int, int]:
    """Registers used and spilled. An AMD binary is not read, and is said to use half of the limit."""
    if gpu.vendor != "nvidia":
        return gpu.max_registers_per_thread // 2, 0
    registers, spill_bytes, _ = read_cubin(binary, capability(gpu))
    return registers, spill_bytes // 4
