"""A Triton driver for a GPU that is absent. With it, Triton compiles for real and launches nothing.

A driver is the object that Triton asks which GPU it has, and that loads and launches binaries. This one
answers from a GPU's spec. The names of its methods and of its properties are Triton's.
"""

from collections.abc import Callable
from types import ModuleType, SimpleNamespace

import torch
import triton

from collectors.disasm.cubin import read_cubin
from collectors.fake_gpu.device_queries import processor_count, returning
from collectors.runtime.triton_api import GPUTarget
from hardware_specs import GpuSpec
from perfmodel.lowering.matrix import capability

_MADE_UP_HANDLE = 1
_REGISTER_BYTES = 4


class FakeDriver:
    """The driver of a machine with one GPU of the given spec."""

    def __init__(self, gpu: GpuSpec) -> None:
        self._gpu = gpu
        if gpu.vendor == "nvidia":
            self._target = GPUTarget("cuda", capability(gpu), gpu.warp_size)
        else:
            self._target = GPUTarget("hip", gpu.target, gpu.warp_size)
        properties = {
            "max_shared_mem": gpu.max_shared_bytes_per_block,
            "max_num_regs": gpu.registers_per_sm,
            "multiprocessor_count": processor_count(gpu),
            "warpSize": gpu.warp_size,
            "sm_clock_rate": int(gpu.clock_mhz * 1000),  # In kHz.
            "max_threads_per_sm": gpu.max_warps_per_sm * gpu.warp_size,
            "arch": gpu.target,
        }
        self.utils = SimpleNamespace(
            get_device_properties=returning(properties),
            load_binary=self._load_binary,
            unload_module=returning(None),
        )

    def launcher_cls(self, *_: object) -> Callable[..., None]:
        """Return the function that launches a compiled kernel, which here does nothing."""
        return returning(None)

    def get_current_target(self) -> GPUTarget:
        return self._target

    def get_current_device(self) -> int:
        return 0

    def get_current_stream(self, device: int = 0) -> int:
        return 0

    def get_active_torch_device(self) -> torch.device:
        return torch.device("cuda", 0)

    def get_device_interface(self) -> ModuleType:
        interface: ModuleType = torch.cuda
        return interface

    def get_benchmarker(self) -> Callable[..., object]:
        benchmarker: Callable[..., object] = triton.testing.do_bench
        return benchmarker

    def get_empty_cache_for_benchmark(self) -> None:
        """Return no buffer with which to flush the L2 cache, as nothing is timed."""

    def clear_cache(self, cache: None) -> None:
        """Do nothing, as there is no L2 cache to flush."""

    def _load_binary(self, name: str, binary: bytes, *_: object) -> tuple[int, int, int, int, int]:
        """Return a module's and a function's handles, the registers used and spilled, and the most threads.

        Some scripts size their grid by the registers. An AMD binary is not read, and is said to use half of
        the limit.
        """
        gpu = self._gpu
        if gpu.vendor == "nvidia":
            summary = read_cubin(binary, capability(gpu))
            registers = summary.registers
            spilled_registers = summary.spill_bytes // _REGISTER_BYTES
        else:
            registers = gpu.max_registers_per_thread // 2
            spilled_registers = 0
        return _MADE_UP_HANDLE, _MADE_UP_HANDLE, registers, spilled_registers, gpu.max_threads_per_block
