"""Installs the fake GPU, on which a user's script runs as far as its kernel launches with no real GPU.

This happens in the child process that runs the script, and cannot be undone. torch, Triton and CuPy are told
of a GPU that a spec describes. Tensors that the script puts on `cuda` really live on the CPU, and claim to be
on the GPU. Kernels are compiled and never run, and large tensors are never computed.

The tensors are redirected with two of torch's *modes*, which are hooks that see every operation in a thread:
`_CudaOnCpu` here, and `LazyArithmetic`. The other modules of this package patch one library or area each.
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import get_worker_info

from collectors.fake_gpu.device_queries import answer_device_queries, answer_for_vendor_tool
from collectors.fake_gpu.fake_cupy import fake_cupy
from collectors.fake_gpu.fake_driver import FakeDriver
from collectors.fake_gpu.fake_helion import fake_helion
from collectors.fake_gpu.fake_inductor import fake_compile
from collectors.fake_gpu.fake_libraries import fake_libraries
from collectors.fake_gpu.lazy_tensors import LazyArithmetic
from collectors.runtime import torch_api, triton_api
from collectors.runtime.arguments import Args, Kwargs
from hardware_specs import GpuSpec

__all__ = [
    "DEFAULTS",
    "answer_device_queries",
    "in_extension",
    "install_fake_gpu",
    "is_gpu_faked",
    "tensors_on_cpu",
]

_CLAIMED_HIP_VERSION = "7.0"


@dataclass
class _ScriptDefaults:
    """The defaults that the script has asked torch for, which torch itself is not told."""

    on_gpu: bool = False
    """Whether the script has made the GPU its default device."""
    in_extension: bool = False
    """Whether the host code of a CUDA extension is running, whose new tensors are taken to be on the GPU."""


DEFAULTS = _ScriptDefaults()
_FAKED_GPUS: list[GpuSpec] = []
_PERMANENT_CONTEXTS = contextlib.ExitStack()
"""Holds the modes of the main thread open. It is never closed."""


def install_fake_gpu(gpu: GpuSpec, arithmetic: type[LazyArithmetic] = LazyArithmetic) -> None:
    """For the rest of this process, let a script that needs `gpu` run as far as its launches.

    `arithmetic` is the mode that computes torch's operators.
    """
    _FAKED_GPUS.append(gpu)
    answer_device_queries(gpu)
    answer_for_vendor_tool(gpu)
    triton_api.set_driver(FakeDriver(gpu))
    torch.version.hip = None if gpu.vendor == "nvidia" else _CLAIMED_HIP_VERSION
    torch_api.skip_cuda_init()
    _keep_generators_on_cpu()
    _keep_default_device_on_cpu()
    _autocast_on_cpu()
    fake_libraries()
    fake_cupy(gpu)
    fake_compile(gpu)
    fake_helion(gpu)
    torch_api.run_backward_in(_CudaOnCpu)
    torch_api.run_threads_in(partial(tensors_on_cpu, arithmetic))
    _PERMANENT_CONTEXTS.enter_context(tensors_on_cpu(arithmetic))


@contextlib.contextmanager
def in_extension() -> Iterator[None]:
    """Mark a call of an extension's C++, in which no mode sees the device that a tensor is made for."""
    DEFAULTS.in_extension = True
    try:
        yield
    finally:
        DEFAULTS.in_extension = False


def is_gpu_faked() -> bool:
    return bool(_FAKED_GPUS)


@contextlib.contextmanager
def tensors_on_cpu(arithmetic: type[LazyArithmetic] = LazyArithmetic) -> Iterator[None]:
    """Keep `cuda` tensors on the CPU, and skip computing large ones, in this thread and this context."""
    with _CudaOnCpu(), arithmetic(partial(tensors_on_cpu, arithmetic)):
        yield


def _cpu_for_cuda(value: object) -> object:
    """Return "cpu" for a value that names a CUDA device, and any other value as it is."""
    names_cuda = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return "cpu" if names_cuda else value


class _CudaOnCpu(TorchFunctionMode):
    """The mode in which every tensor lives on the CPU and claims to be on the GPU."""

    def __torch_function__(
        self, function: Any, types: Sequence[type], args: Args = (), kwargs: Kwargs | None = None
    ) -> object:
        """Handle one call of a torch function or of a tensor's method. This runs for every such call."""
        kwargs = dict(kwargs or {})
        name = getattr(function, "__name__", "")
        # A data loader's worker uses only the CPU, so it is told the truth.
        if not torch.compiler.is_dynamo_compiling() and get_worker_info():
            return function(*args, **kwargs)

        if name == "__get__":  # A tensor's attribute is being read.
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in ("is_cuda", "device") and not args[0].is_meta:
                return True if attribute == "is_cuda" else torch.device("cuda", 0)
        elif name in ("cuda", "pin_memory"):
            return args[0]
        elif name == "get_device":
            return 0
        elif name in ("to", "_parse_to"):
            args = tuple(map(_cpu_for_cuda, args))

        if "device" in kwargs and function is not torch.device:
            device = kwargs["device"]
            is_gpu_index = isinstance(device, int)
            kwargs["device"] = "cpu" if is_gpu_index else _cpu_for_cuda(device)
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)


def _keep_generators_on_cpu() -> None:
    """Make `torch.Generator(device)` give a generator on the CPU, whatever the device."""
    real_class = torch.Generator

    def make_on_cpu(cls: type, device: object = None) -> object:
        return real_class()

    torch.Generator = type("Generator", (real_class,), {"__new__": make_on_cpu})


def _keep_default_device_on_cpu() -> None:
    """Make `torch.set_default_device("cuda")` choose the CPU, and note in `DEFAULTS` what was asked for."""
    real_set_default_device = torch.set_default_device

    def set_default_device(device: object) -> None:
        real_device = _cpu_for_cuda(device)
        DEFAULTS.on_gpu = real_device is not device
        real_set_default_device(real_device)

    torch.set_default_device = set_default_device


def _autocast_on_cpu() -> None:
    """Make `torch.autocast("cuda")` cast the CPU's tensors, by default to float16 as it does on a GPU."""
    real_init: Callable[..., None] = torch.autocast.__init__

    def init(
        autocast: object, device_type: str, dtype: object = None, *args: object, **kwargs: object
    ) -> None:
        if dtype is None and device_type == "cuda":
            dtype = torch.float16
        real_init(autocast, _cpu_for_cuda(device_type), dtype, *args, **kwargs)

    torch.autocast.__init__ = init
