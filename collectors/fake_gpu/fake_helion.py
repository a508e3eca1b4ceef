"""Makes Helion generate its Triton kernels with no GPU, so that their launches can be captured.

Helion traces a kernel with tensors of its own, which have no data, and then writes Triton source. The fake
GPU's modes are set aside for both steps. Helion's tuner would time kernels that never run, so a kernel takes
the first configuration that it lists, or else Helion's default for the GPU.
"""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any

import torch

from collectors.fake_gpu.fake_inductor import describe_gpu
from collectors.imports import when_imported
from collectors.runtime.torch_api import dataless_on_gpu, modes_set_aside, tree_map
from hardware_specs import GpuSpec


def fake_helion(gpu: GpuSpec) -> None:
    """Patch Helion if the script imports it."""
    when_imported("helion.runtime.kernel", partial(_patch, gpu))


def _patch(gpu: GpuSpec, module: ModuleType) -> None:
    describe_gpu(gpu)  # Helion asks Inductor.
    bound_kernel = module.BoundKernel
    real_init = bound_kernel.__init__

    def trace(self: object, kernel: object, arguments: tuple[object, ...], **options: object) -> None:
        with modes_set_aside():
            real_init(self, kernel, tree_map(_as_helion_would_see, arguments), **options)

    bound_kernel.__init__ = trace
    bound_kernel.to_triton_code = modes_set_aside()(bound_kernel.to_triton_code)
    bound_kernel.autotune = _take_first_config


def _as_helion_would_see(argument: object) -> object:
    """Replace a tensor by one that is on the GPU even outside the modes, since that decides the code."""
    return dataless_on_gpu(argument) if torch.is_tensor(argument) else argument


def _take_first_config(bound_kernel: Any, arguments: Sequence[object], **options: object) -> object:
    listed = bound_kernel.kernel.configs
    config = listed[0] if listed else bound_kernel.config_spec.default_config()
    bound_kernel.set_config(config)
    return config
