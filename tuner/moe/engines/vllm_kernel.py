"""Launches vLLM's `fused_moe_kernel`, its Triton kernel for mixture-of-experts layers, for `tuner moe`.

vLLM learns about the GPU from an object that it calls the platform. Its own platforms need a real driver, and
we may be on a fake GPU, so it is given a platform that asks torch. A slot is one token's visit to one expert.
"""

import sys
from importlib import import_module
from types import ModuleType
from unittest.mock import patch

import torch

from collectors.records.config import Config
from tuner.moe.engines.kernel import MoeKernel, Routing
from tuner.moe.layer import Layer
from tuner.moe.operands import ExpertProduct
from tuner.moe.routing import Sorting, sort_slots

_PACKAGE = "vllm.model_executor.layers.fused_moe"
_DTYPES_NAMED_TO_VLLM = ("fp8_w8a8", "int8_w8a16")
"""For any other dtype, vLLM's function for the default configuration is passed None."""


class VllmKernel(MoeKernel):
    """vLLM's kernel, for one layer."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        # The platform is replaced only once, by the first layer's import.
        self._fused_moe = sys.modules.get(f"{_PACKAGE}.fused_moe") or _import_fused_moe()

    def default_config(self, tokens: int) -> Config:
        layer = self.layer
        dtype = layer.dtype if layer.dtype in _DTYPES_NAMED_TO_VLLM else None
        config = self._fused_moe.get_default_config(
            tokens, layer.experts, layer.width, layer.hidden, layer.top_k, dtype, self.block_shape
        )
        return dict(config)

    def sort(self, chosen_experts: torch.Tensor, block_rows: int) -> Sorting:
        """Sort the slots, unless vLLM would not: with few tokens, it gives each slot a block of its own."""
        layer = self.layer
        all_experts = max(layer.experts, layer.routed_experts)  # On all GPUs, where they are divided.
        sorting = sort_slots(chosen_experts, layer.experts, block_rows, reserved_experts=all_experts)
        if not layer.has_all_experts:  # vLLM always sorts if the experts are divided among GPUs.
            return sorting
        tokens, top_k = chosen_experts.shape
        config = {"BLOCK_SIZE_M": block_rows}
        expert_map = None
        # Let vLLM decide, with our sorting in place of what its compiled operator would give.
        with patch.object(self._fused_moe, "moe_align_block_size", lambda *_, **__: sorting):
            assignment = self._fused_moe._prepare_expert_assignment(
                chosen_experts, config, tokens, top_k, all_experts, expert_map
            )
        return Sorting(*assignment)

    def launch(self, product: ExpertProduct, routing: Routing, arguments: dict[str, object]) -> None:
        """Launch one of the layer's two matrix products. `arguments` has all that vLLM needs."""
        self._fused_moe.invoke_fused_moe_triton_kernel(**arguments)


def _import_fused_moe() -> ModuleType:
    """Import vLLM's launcher with no platform, and then give it one that asks torch.

    Left to itself, vLLM asks NVML or AMD SMI about the GPU, and loads compiled operators that need a driver.
    """
    platforms = import_module("vllm.platforms")
    interface = import_module("vllm.platforms.interface")
    vars(platforms)["_current_platform"] = interface.UnspecifiedPlatform()
    fused_moe = import_module(f"{_PACKAGE}.fused_moe")
    utils = import_module(f"{_PACKAGE}.utils")

    platform = _make_torch_platform(interface)
    vars(platforms)["_current_platform"] = platform
    for module in (fused_moe, utils):  # Each has imported the first platform by name.
        vars(module)["current_platform"] = platform
    return fused_moe


def _make_torch_platform(interface: ModuleType) -> object:
    """Make a platform that answers with what torch says of the GPU. `interface` has vLLM's base classes."""
    capability = torch.cuda.get_device_capability()
    properties = torch.cuda.get_device_properties(0)
    device_name = properties.name
    is_integrated = bool(getattr(properties, "is_integrated", False))
    members = {
        "_enum": interface.PlatformEnum.ROCM if torch.version.hip else interface.PlatformEnum.CUDA,
        "get_device_capability": classmethod(lambda *_, **__: interface.DeviceCapability(*capability)),
        "get_device_name": classmethod(lambda *_, **__: device_name),
        "is_integrated_gpu": classmethod(lambda *_, **__: is_integrated),
    }
    platform_class = type("TorchPlatform", (interface.UnspecifiedPlatform,), members)
    return platform_class()
