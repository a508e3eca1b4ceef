"""Makes `torch.compile` generate Triton kernels with no GPU, so that their launches can be captured.

`torch.compile` has two parts: Dynamo traces the Python code, and Inductor generates kernels from the trace.
The fake GPU's tensors really live on the CPU. So Inductor is made to use its Triton backend for CPUs, and is
given the properties of the GPU that a spec describes. This relies on the private API of both parts.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import torch

from collectors.fake_gpu.device_queries import processor_count, returning
from collectors.runtime import torch_api
from hardware_specs import GpuSpec
from perfmodel.lowering.matrix import capability

_KEPT_OPTIONS = ("dynamic", "disable", "backend")
"""Other options make `torch.compile` tune on the GPU, use CUDA graphs, or never fall back to eager code."""


@dataclass
class _UsedFeatures:
    """The features that the script has used, whose kernels may differ on a real GPU."""

    compile: bool = False
    """Whether the script has called `torch.compile`."""


USED_FEATURES = _UsedFeatures()


def fake_compile(gpu: GpuSpec) -> None:
    """Replace `torch.compile`. Importing Inductor takes seconds, so it is set up only at the first call."""
    real_compile = torch.compile
    set_up_once = cache(partial(_set_up, gpu))

    def compile_on_cpu(model: Callable[..., object] | None = None, **options: object) -> object:
        USED_FEATURES.compile = True
        set_up_once()
        kept_options = {name: options[name] for name in _KEPT_OPTIONS if name in options}
        return real_compile(model, **kept_options)

    torch.compile = compile_on_cpu


def _set_up(gpu: GpuSpec) -> None:
    _set_options()
    describe_gpu(gpu)
    _skip_uses_of_real_gpu()
    torch_api.hide_modes_from_dynamo()


def _set_options() -> None:
    from torch._dynamo import config as dynamo
    from torch._functorch import config as functorch
    from torch._inductor import config as inductor

    inductor.cpu_backend = "triton"
    inductor.compile_threads = 1
    # What fails to compile runs eagerly. The backward pass is compiled with the forward, so that it can too.
    dynamo.suppress_errors = True
    functorch.force_non_lazy_backward_lowering = True
    # Nothing is cached, since a run on a real GPU must not find it.
    functorch.enable_autograd_cache = False
    inductor.fx_graph_cache = False
    inductor.autotune_local_cache = False
    # These would bring in oneDNN, a library for CPUs.
    inductor.pattern_matcher = False
    inductor.layout_optimization = False


def describe_gpu(gpu: GpuSpec) -> None:
    """Give Inductor the GPU's properties, which size its kernels, and make traced tensors `is_cuda`."""
    from torch._dynamo.variables import ConstantVariable, TensorVariable
    from torch._inductor.runtime import hints

    is_nvidia = gpu.vendor == "nvidia"
    properties = hints.DeviceProperties(
        type="cuda" if is_nvidia else "hip",
        index=0,
        multi_processor_count=processor_count(gpu),
        cc=capability(gpu) if is_nvidia else gpu.target,
        major=torch.cuda.get_device_capability()[0],
        regs_per_multiprocessor=gpu.registers_per_sm,
        max_threads_per_multi_processor=gpu.max_warps_per_sm * gpu.warp_size,
        max_threads_per_block=gpu.max_threads_per_block,
        warp_size=gpu.warp_size,
    )
    hints.DeviceProperties.create = returning(properties)
    TensorVariable.method_attr_is_cuda = lambda *_: ConstantVariable.create(True)


def _skip_uses_of_real_gpu() -> None:
    from torch._inductor.fx_passes import joint_graph
    from torch._inductor.runtime import triton_helpers, triton_heuristics

    joint_graph.lazy_init = returning(None)  # In torch 2.10, it traces its patterns on a real GPU.
    triton_helpers.set_driver_to_cpu = returning(None)  # These two would replace our driver.
    triton_helpers.set_driver_to_gpu = returning(None)
    triton_heuristics.CachingAutotuner.precompile = returning(None)
