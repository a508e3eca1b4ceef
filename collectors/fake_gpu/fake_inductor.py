"""Makes `torch.compile` generate Triton kernels with no GPU, through the private API of Dynamo and Inductor.

The tensors are on the CPU, so this is Inductor's Triton backend for CPUs, told the fake GPU's properties.
"""

from collections.abc import Callable
from functools import cache, partial
from types import SimpleNamespace
from typing import Any

import torch

from collectors.runtime import torch_api
from hardware_specs import GpuSpec
from hardware_specs.spec import sms_per_processor
from perfmodel.lowering.matrix import capability

USED = SimpleNamespace(compile=False)
"""Whether the script has called `torch.compile`."""
_KEPT_OPTIONS = ("dynamic", "disable", "backend")
"""The others tune on the GPU, use CUDA graphs, or forbid falling back to eager code."""


def fake_compile(gpu: GpuSpec) -> None:
    real, configure = torch.compile, cache(partial(_configure, gpu))

    def compile_for_the_cpu(model: Callable[..., Any] | None = None, **options: Any) -> Any:
        USED.compile = True
        configure()
        return real(model, **{name: options[name] for name in _KEPT_OPTIONS if name in options})

    torch.compile = compile_for_the_cpu


def _configure(gpu: GpuSpec) -> None:
    """Importing Inductor takes seconds, so this waits for the first use."""
    from torch._dynamo import config as dynamo
    from torch._dynamo.variables import ConstantVariable, TensorVariable
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor
    from torch._inductor.fx_passes import joint_graph
    from torch._inductor.runtime import hints, triton_helpers, triton_heuristics

    # What fails to compile runs eagerly. Nothing is cached, since a real run must not find it.
    dynamo.suppress_errors = functorch.force_non_lazy_backward_lowering = True
    functorch.enable_autograd_cache = inductor.fx_graph_cache = inductor.autotune_local_cache = False
    inductor.cpu_backend, inductor.compile_threads = "triton", 1
    inductor.pattern_matcher = inductor.layout_optimization = False  # They would bring in oneDNN.
    joint_graph.lazy_init = lambda *_: None  # In torch 2.10, it traces those patterns on a real GPU.
    nvidia = gpu.vendor == "nvidia"
    properties = hints.DeviceProperties(
        type="cuda" if nvidia else "hip",
        index=0,
        multi_processor_count=gpu.sm_count // sms_per_processor(gpu.target),
        cc=capability(gpu) if nvidia else gpu.target,
        major=torch.cuda.get_device_capability()[0],
        regs_per_multiprocessor=gpu.registers_per_sm,
        max_threads_per_multi_processor=gpu.max_warps_per_sm * gpu.warp_size,
        max_threads_per_block=gpu.max_threads_per_block,
        warp_size=gpu.warp_size,
    )
    hints.DeviceProperties.create = lambda device: properties
    triton_helpers.set_driver_to_cpu = triton_helpers.set_driver_to_gpu = lambda: None
    triton_heuristics.CachingAutotuner.precompile = lambda *_, **__: None
    TensorVariable.method_attr_is_cuda = lambda *_: ConstantVariable.create(True)
    torch_api.hide_modes_from_dynamo()
