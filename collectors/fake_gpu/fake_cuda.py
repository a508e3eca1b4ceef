"""Makes torch answer questions about a GPU that is absent, and keeps its `cuda` tensors on the CPU."""

import contextlib
import shutil
import subprocess
from collections import Counter
from collections.abc import Callable, Iterator
from types import SimpleNamespace
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils.data import get_worker_info

from collectors.fake_gpu.fake_cupy import fake_cupy
from collectors.fake_gpu.fake_driver import FakeDriver
from collectors.fake_gpu.fake_inductor import fake_compile
from collectors.fake_gpu.fake_libraries import fake_libraries
from collectors.fake_gpu.lazy_tensors import LazyArithmetic
from collectors.runtime import torch_api, triton_api
from hardware_specs import GpuSpec
from hardware_specs.spec import sms_per_processor

DEFAULTS = SimpleNamespace(on_gpu=False)
"""Whether the script has made the GPU its default device."""
_STREAMS = ("Event", "Stream", "stream", "device", "current_stream", "default_stream", "set_stream")
_entered = contextlib.ExitStack()
"""It is never left."""


class _NoOp(contextlib.nullcontext[Any]):
    """A stream, an event, a graph or a device guard that does nothing."""

    cuda_stream = 0

    def __init__(self, *_: Any, **__: Any) -> None:
        super().__init__(self)

    def __getattr__(self, name: str) -> Callable[..., Any]:
        return lambda *_, **__: 1000.0 if name == "elapsed_time" else self


class _Generator(_NoOp):
    """Kernels that draw random numbers take a seed and an offset from its state."""

    def get_state(self) -> torch.Tensor:
        return torch.zeros(16, dtype=torch.uint8)

    def initial_seed(self) -> int:
        return 0

    get_offset = initial_seed


def answer_device_queries(gpu: GpuSpec) -> None:
    digits = gpu.target.removeprefix("sm_").removeprefix("gfx")
    nvidia = gpu.vendor == "nvidia"
    capability = (int(digits[:-1]), int(digits[-1])) if nvidia else (int(digits[:-2]), int(digits[-2]))
    name = gpu.aliases[0] if gpu.aliases else gpu.name
    properties = SimpleNamespace(
        name=name,
        major=capability[0],
        minor=capability[1],
        gcnArchName=name if nvidia else gpu.target,
        multi_processor_count=gpu.sm_count // sms_per_processor(gpu.target),
        total_memory=gpu.dram_bytes,
        L2_cache_size=gpu.l2_bytes,
        warp_size=gpu.warp_size,
        uuid="",
        **dict.fromkeys(("pci_domain_id", "pci_bus_id", "pci_device_id"), 0),
        regs_per_multiprocessor=gpu.registers_per_sm,
        max_threads_per_multi_processor=gpu.max_warps_per_sm * gpu.warp_size,
        shared_memory_per_multiprocessor=gpu.shared_bytes_per_sm,
        shared_memory_per_block_optin=gpu.max_shared_bytes_per_block,
    )
    answers = {
        "is_available": True,
        "device_count": 1,
        "current_device": 0,
        "get_device_name": name,
        "get_device_capability": capability,
        "get_device_properties": properties,
        "is_bf16_supported": "bf16" in gpu.tensor_flops_per_clock,
        "is_current_stream_capturing": False,
        "mem_get_info": (gpu.dram_bytes, gpu.dram_bytes),
        **dict.fromkeys(("memory_allocated", "max_memory_allocated", "memory_reserved"), 0),
        **dict.fromkeys(("max_memory_reserved", "graph_pool_handle"), 0),
        **dict.fromkeys(("set_rng_state", "set_rng_state_all")),
        "get_rng_state": torch.zeros(16, dtype=torch.uint8),
        "get_rng_state_all": [],
        "memory_stats": Counter(),
        "memory_summary": "",
        **dict.fromkeys(("reset_max_memory_allocated", "ipc_collect")),
        **dict.fromkeys(("init", "synchronize", "set_device", "empty_cache", "reset_peak_memory_stats")),
    }
    for function, answer in answers.items():
        setattr(torch.cuda, function, lambda *_, answer=answer, **__: answer)
    for function in (*_STREAMS, "CUDAGraph", "graph", "cudart"):  # Dynamo needs each to be its own object.
        setattr(torch.cuda, function, type(function, (_NoOp,), {}))
    torch.cuda.default_generators = (_Generator(),)


def _answer_for_the_vendors_tool(gpu: GpuSpec) -> None:
    """Libraries run it to learn whose GPU this is. It gives the name, whatever it is asked."""
    tool, start = "nvidia-smi" if gpu.vendor == "nvidia" else "rocm-smi", subprocess.Popen.__init__

    def start_or_answer(process: Any, args: Any, *rest: Any, **options: Any) -> None:
        asked = isinstance(args, list | tuple) and args[0] == tool
        start(process, ["echo", gpu.name] if asked else args, *rest, **options)

    if not shutil.which(tool):
        subprocess.Popen.__init__ = start_or_answer  # type: ignore[method-assign,assignment]


def _on_cpu(value: Any) -> Any:
    named = isinstance(value, str | torch.device) and str(value).partition(":")[0] == "cuda"
    return "cpu" if named else value


class _CudaOnCpu(TorchFunctionMode):
    """Every tensor lives on the CPU and claims to be on the GPU."""

    def __torch_function__(self, function: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        # A data loader's worker uses only the CPU.
        if not torch.compiler.is_dynamo_compiling() and get_worker_info():
            return function(*args, **kwargs)
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in ("is_cuda", "device") and not args[0].is_meta:
                return True if attribute == "is_cuda" else torch.device("cuda", 0)
        elif name in ("cuda", "pin_memory"):
            return args[0]
        elif name == "get_device":
            return 0
        elif name in ("to", "_parse_to"):
            args = tuple(map(_on_cpu, args))
        if "device" in kwargs and function is not torch.device:
            kwargs["device"] = "cpu" if isinstance(kwargs["device"], int) else _on_cpu(kwargs["device"])
        kwargs.pop("pin_memory", None)
        return function(*args, **kwargs)


def install_fake_gpu(gpu: GpuSpec) -> None:
    """For the rest of this process, let a script that needs `gpu` run as far as its launches."""
    answer_device_queries(gpu)
    _answer_for_the_vendors_tool(gpu)
    triton_api.set_driver(FakeDriver(gpu))
    torch.version.hip = None if gpu.vendor == "nvidia" else "7.0"
    torch_api.skip_cuda_init()
    make_generator, set_default_device = torch.Generator, torch.set_default_device
    torch.Generator = type(
        "Generator", (make_generator,), {"__new__": lambda _, device=None: make_generator()}
    )
    start_autocast = torch.autocast.__init__

    def default_to(device: Any) -> None:
        DEFAULTS.on_gpu = _on_cpu(device) is not device
        set_default_device(_on_cpu(device))

    def autocast_here(self: Any, device_type: str, dtype: Any = None, *rest: Any, **options: Any) -> None:
        usual = torch.float16 if device_type == "cuda" else None
        start_autocast(self, _on_cpu(device_type), dtype or usual, *rest, **options)

    torch.set_default_device, torch.autocast.__init__ = default_to, autocast_here
    fake_libraries()
    fake_cupy(gpu)
    fake_compile(gpu)
    torch_api.run_backward_in(_CudaOnCpu)
    torch_api.run_threads_in(tensors_on_cpu)
    _entered.enter_context(tensors_on_cpu())


@contextlib.contextmanager
def tensors_on_cpu() -> Iterator[None]:
    """Within it, `cuda` tensors live on the CPU, and large ones are never computed."""
    with _CudaOnCpu(), LazyArithmetic(tensors_on_cpu):
        yield
