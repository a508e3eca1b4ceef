"""Launches SGLang's `fused_moe_kernel`, its Triton kernel for mixture-of-experts layers, for `tuner moe`.

SGLang's launcher expects a running server and the compiled operators of the package `sgl_kernel`. We have no
server, and may have no GPU. So the few functions that need either are replaced while we call SGLang.
"""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

import torch

from collectors.records.config import Config
from tuner.moe.engines.kernel import MoeKernel, Routing
from tuner.moe.layer import Layer
from tuner.moe.operands import ExpertProduct
from tuner.moe.routing import Sorting, sort_slots

_PACKAGE = "sglang.srt.layers.moe.moe_runner.triton_utils"
_QUANTISERS = (
    "scaled_fp8_quant",
    "per_token_quant_int8",
    "per_token_group_quant_fp8",
    "per_token_group_quant_int8",
    "sglang_per_token_group_quant_fp8",
    "sglang_per_token_group_quant_int8",
)
"""The launcher calls one of these to quantise its inputs, but our inputs are quantised already."""
_SETTINGS_GETTERS = ("get_exec", "get_server_args", "get_global_server_args")
"""The functions through which different releases ask a running server whether it is deterministic."""


class SglangKernel(MoeKernel):
    """SGLang's kernel, for one layer."""

    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        fused_moe = sys.modules.get(f"{_PACKAGE}.fused_moe") or _import_fused_moe()
        self._launcher = fused_moe.invoke_fused_moe_kernel

    def default_config(self, tokens: int) -> Config:
        layer = self.layer
        config_module = import_module(f"{_PACKAGE}.fused_moe_triton_config")
        settings = SimpleNamespace(enable_deterministic_inference=False)
        settings.deterministic = settings  # Some releases keep the flag one level down.
        quantised_dtype = layer.dtype if layer.scales else None
        is_marlin = False
        with _functions_returning(config_module, _SETTINGS_GETTERS, settings):
            config = config_module.get_default_config(
                tokens,
                layer.experts,
                layer.width,
                layer.hidden,
                layer.top_k,
                quantised_dtype,
                is_marlin,
                self.block_shape,
            )
        return dict(config)

    def sort(self, chosen_experts: torch.Tensor, block_rows: int) -> Sorting:
        """Sort into a buffer of SGLang's size, which has room for the padding of one more expert."""
        experts = self.layer.experts
        return sort_slots(chosen_experts, experts, block_rows, reserved_experts=experts + 1)

    def launch(self, product: ExpertProduct, routing: Routing, arguments: dict[str, object]) -> None:
        launcher_module = sys.modules[self._launcher.__module__]
        with _functions_returning(launcher_module, _QUANTISERS, (product.inputs, product.input_scales)):
            self._launcher(
                **arguments,
                bias=None,
                B_zp=None,
                topk_ids=routing.chosen_experts,
                filter_expert=not self.layer.has_all_experts,
            )


@contextmanager
def _functions_returning(module: ModuleType, names: tuple[str, ...], result: object) -> Iterator[None]:
    """Make the named functions of a module return `result` within the block. A name may be absent."""
    replacements: dict[str, Any] = dict.fromkeys(names, lambda *_, **__: result)
    with patch.multiple(module, create=True, **replacements):
        yield


class _InertOperators(MetaPathFinder, Loader):
    """An importer that supplies `sgl_kernel` and any module below it, with a mock for every name."""

    def find_spec(self, name: str, *_: object, **__: object) -> ModuleSpec | None:
        if name.partition(".")[0] != "sgl_kernel":
            return None
        return ModuleSpec(name, self, is_package=True)

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = MagicMock().__getattr__


def _import_fused_moe() -> ModuleType:
    """Import SGLang's launcher. It imports `sgl_kernel`, which needs a driver, and which we never call."""
    try:
        import_module("sgl_kernel")
    except (ImportError, OSError, RuntimeError):
        sys.meta_path.insert(0, _InertOperators())
    return import_module(f"{_PACKAGE}.fused_moe")
