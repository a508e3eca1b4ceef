"""Makes `torch.cuda` answer questions about a GPU that is absent, from that GPU's spec.

Scripts and libraries ask for the GPU's name, capability and memory, often on import, and choose their kernels
by the answers. They also make streams, events and graphs, which become objects that do nothing. The patches
last for the rest of the process. `collectors.fake_gpu.fake_cuda` applies them with the rest of the fake GPU.
"""

import contextlib
import shutil
import subprocess
from collections import Counter
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from hardware_specs import GpuSpec
from hardware_specs.spec import sms_per_processor

MADE_UP_ELAPSED_MS = 1000.0
"""The time between any two events. It is large, so that a script's own benchmark makes few repeats."""
_RNG_STATE_BYTES = 16

# Names in `torch.cuda`, by what replaces them.
_FUNCTIONS_THAT_GIVE_ZERO = (
    "current_device",
    "graph_pool_handle",
    "max_memory_allocated",
    "max_memory_reserved",
    "memory_allocated",
    "memory_reserved",
)
_FUNCTIONS_THAT_DO_NOTHING = (
    "empty_cache",
    "init",
    "ipc_collect",
    "reset_max_memory_allocated",
    "reset_peak_memory_stats",
    "set_device",
    "set_rng_state",
    "set_rng_state_all",
    "synchronize",
)
_MAKERS_OF_INERT_OBJECTS = (
    "CUDAGraph",
    "Event",
    "Stream",
    "cudart",
    "current_stream",
    "default_stream",
    "device",
    "graph",
    "set_stream",
    "stream",
)


class _InertObject(contextlib.nullcontext[Any]):
    """A stream, an event, a graph or a device guard. Its methods do nothing, and return the object itself."""

    cuda_stream = 0

    def __init__(self, *_: object, **__: object) -> None:
        super().__init__(self)

    def replay(self) -> None:
        """Do nothing. It is a real method, since a capture wraps it to count a graph's replays."""

    def __getattr__(self, name: str) -> Callable[..., object]:
        return returning(MADE_UP_ELAPSED_MS if name == "elapsed_time" else self)


class _InertGenerator(_InertObject):
    """The GPU's random generator. Kernels that draw random numbers take a seed and an offset from it."""

    def get_state(self) -> torch.Tensor:
        return torch.zeros(_RNG_STATE_BYTES, dtype=torch.uint8)

    def initial_seed(self) -> int:
        return 0

    def get_offset(self) -> int:
        return 0


def returning(answer: object) -> Callable[..., Any]:
    """Return a function that takes any arguments, and always gives `answer`."""
    return lambda *_, **__: answer


def answer_device_queries(gpu: GpuSpec) -> None:
    """Replace the functions of `torch.cuda`, so that the machine seems to have one idle GPU of this spec."""
    properties = _device_properties(gpu)
    answers = {
        "is_available": True,
        "device_count": 1,
        "get_device_name": properties.name,
        "get_device_capability": (properties.major, properties.minor),
        "get_device_properties": properties,
        "is_bf16_supported": "bf16" in gpu.tensor_flops_per_clock,
        "is_current_stream_capturing": False,
        "mem_get_info": (gpu.dram_bytes, gpu.dram_bytes),
        "memory_stats": Counter(),
        "memory_summary": "",
        "get_rng_state": torch.zeros(_RNG_STATE_BYTES, dtype=torch.uint8),
        "get_rng_state_all": [],
    }
    for name, answer in answers.items():
        setattr(torch.cuda, name, returning(answer))
    for name in _FUNCTIONS_THAT_GIVE_ZERO:
        setattr(torch.cuda, name, returning(0))
    for name in _FUNCTIONS_THAT_DO_NOTHING:
        setattr(torch.cuda, name, returning(None))
    for name in _MAKERS_OF_INERT_OBJECTS:
        # Each gets a class of its own, since Dynamo, the tracer of `torch.compile`, needs them to differ.
        setattr(torch.cuda, name, type(name, (_InertObject,), {}))
    torch.cuda.default_generators = (_InertGenerator(),)


def answer_for_vendor_tool(gpu: GpuSpec) -> None:
    """If `nvidia-smi` or `rocm-smi` is not installed, make any call of it print the GPU's name.

    Libraries run that tool to learn which vendor's GPU the machine has.
    """
    tool = "nvidia-smi" if gpu.vendor == "nvidia" else "rocm-smi"
    if shutil.which(tool):
        return
    start_process = subprocess.Popen.__init__

    def start_or_answer(process: subprocess.Popen[Any], args: Any, *more: Any, **options: Any) -> None:
        if isinstance(args, list | tuple) and args[0] == tool:
            args = ["echo", gpu.name]
        start_process(process, args, *more, **options)

    subprocess.Popen.__init__ = start_or_answer  # type: ignore[method-assign,assignment]


def processor_count(gpu: GpuSpec) -> int:
    """Return the multiprocessors that a driver reports. On some AMD GPUs, each is two of the spec's SMs."""
    return gpu.sm_count // sms_per_processor(gpu.target)


def _device_properties(gpu: GpuSpec) -> SimpleNamespace:
    """Return what `torch.cuda.get_device_properties` would."""
    name = gpu.aliases[0] if gpu.aliases else gpu.name
    major, minor = _capability(gpu)
    return SimpleNamespace(
        name=name,
        major=major,
        minor=minor,
        gcnArchName=name if gpu.vendor == "nvidia" else gpu.target,
        multi_processor_count=processor_count(gpu),
        total_memory=gpu.dram_bytes,
        L2_cache_size=gpu.l2_bytes,
        warp_size=gpu.warp_size,
        uuid="",
        pci_domain_id=0,
        pci_bus_id=0,
        pci_device_id=0,
        regs_per_multiprocessor=gpu.registers_per_sm,
        max_threads_per_multi_processor=gpu.max_warps_per_sm * gpu.warp_size,
        shared_memory_per_multiprocessor=gpu.shared_bytes_per_sm,
        shared_memory_per_block_optin=gpu.max_shared_bytes_per_block,
    )


def _capability(gpu: GpuSpec) -> tuple[int, int]:
    """Return the major and minor version: (9, 0) for `sm_90`, and (9, 4) for `gfx942`."""
    digits = gpu.target.removeprefix("sm_").removeprefix("gfx")
    if gpu.vendor != "nvidia":
        digits = digits[:-1]  # AMD's last character is a stepping.
    return int(digits[:-1]), int(digits[-1])
