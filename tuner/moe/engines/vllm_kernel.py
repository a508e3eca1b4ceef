"""vLLM's `fused_moe_kernel`."""

import sys
from importlib import import_module
from typing import Any
from unittest.mock import patch

import torch

from collectors.records.config import Config
from tuner.moe.engines.kernel import MoeKernel, Routing
from tuner.moe.layer import Layer
from tuner.moe.operands import ExpertProduct
from tuner.moe.routing import Sorting, sort_slots

_PACKAGE = "vllm.model_executor.layers.fused_moe"


class VllmKernel(MoeKernel):
    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self._module: Any = sys.modules.get(f"{_PACKAGE}.fused_moe") or _import_fused_moe()

    def default_config(self, tokens: int) -> Config:
        layer = self.layer
        dtype = layer.dtype if layer.dtype in ("fp8_w8a8", "int8_w8a16") else None
        sizes = tokens, layer.experts, layer.width, layer.hidden, layer.top_k
        return dict(self._module.get_default_config(*sizes, dtype, self.block_shape))

    def sort(self, chosen_experts: Any, block_rows: int) -> Sorting:
        """vLLM decides whether to sort at all: with few tokens, it gives each slot a block of its own."""
        layer = self.layer
        all_experts = max(layer.experts, layer.routed_experts)
        sorting = sort_slots(chosen_experts, layer.experts, block_rows, all_experts)
        if not layer.has_all_experts:
            return sorting
        config = {"BLOCK_SIZE_M": block_rows}
        with patch.object(self._module, "moe_align_block_size", lambda *_, **__: sorting):
            assign = self._module._prepare_expert_assignment
            return Sorting(*assign(chosen_experts, config, *chosen_experts.shape, all_experts, None))

    def launch(self, product: ExpertProduct, routing: Routing, arguments: dict[str, Any]) -> None:
        self._module.invoke_fused_moe_triton_kernel(**arguments)


def _import_fused_moe() -> Any:
    """vLLM asks NVML or AMD SMI about the GPU, and then loads compiled operators that need a driver.

    So it is imported with no platform, and then given one that asks torch.
    """
    platforms: Any = import_module("vllm.platforms")
    interface = import_module("vllm.platforms.interface")
    platforms._current_platform = interface.UnspecifiedPlatform()
    modules: list[Any] = [import_module(f"{_PACKAGE}.{name}") for name in ("fused_moe", "utils")]
    capability, properties = torch.cuda.get_device_capability(), torch.cuda.get_device_properties(0)
    name, integrated = properties.name, bool(getattr(properties, "is_integrated", False))
    answers = {
        "_enum": interface.PlatformEnum.ROCM if torch.version.hip else interface.PlatformEnum.CUDA,
        "get_device_capability": classmethod(lambda *_, **__: interface.DeviceCapability(*capability)),
        "get_device_name": classmethod(lambda *_, **__: name),
        "is_integrated_gpu": classmethod(lambda *_, **__: integrated),
    }
    platforms._current_platform = type("TorchPlatform", (interface.UnspecifiedPlatform,), answers)()
    for module in modules:
        module.current_platform = platforms._current_platform
    return modules[0]
