"""SGLang's `fused_moe_kernel`."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec
from types import ModuleType, SimpleNamespace
from typing import Any
from unittest.mock import MagicMock, patch

from collectors.records.config import Config
from tuner.moe.engines.kernel import MoeKernel, Routing
from tuner.moe.layer import Layer
from tuner.moe.operands import ExpertProduct
from tuner.moe.routing import Sorting, sort_slots

_PACKAGE = "sglang.srt.layers.moe.moe_runner.triton_utils"
_QUANTISERS = (
    "scaled_fp8_quant",
    "per_token_quant_int8",
    *(f"{prefix}per_token_group_quant_{kind}" for prefix in ("", "sglang_") for kind in ("fp8", "int8")),
)
"""The launcher calls one of these on its inputs. Ours are quantised already."""
_SETTINGS = ("get_exec", "get_server_args", "get_global_server_args")
"""The ways in which releases ask a running server whether it is deterministic."""


class SglangKernel(MoeKernel):
    def __init__(self, layer: Layer) -> None:
        super().__init__(layer)
        self._invoke = (
            sys.modules.get(f"{_PACKAGE}.fused_moe") or _import_fused_moe()
        ).invoke_fused_moe_kernel

    def default_config(self, tokens: int) -> Config:
        layer, module = self.layer, import_module(f"{_PACKAGE}.fused_moe_triton_config")
        sizes = tokens, layer.experts, layer.width, layer.hidden, layer.top_k
        settings = SimpleNamespace(enable_deterministic_inference=False)
        settings.deterministic = settings
        with _answering(module, _SETTINGS, settings):
            dtype = layer.dtype if layer.scales else None
            return dict(module.get_default_config(*sizes, dtype, False, self.block_shape))

    def sort(self, chosen_experts: Any, block_rows: int) -> Sorting:
        return sort_slots(chosen_experts, self.layer.experts, block_rows, self.layer.experts + 1)

    def launch(self, product: ExpertProduct, routing: Routing, arguments: dict[str, Any]) -> None:
        launcher_module = sys.modules[self._invoke.__module__]
        with _answering(launcher_module, _QUANTISERS, (product.inputs, product.input_scales)):
            self._invoke(
                **arguments,
                bias=None,
                B_zp=None,
                topk_ids=routing.chosen_experts,
                filter_expert=not self.layer.has_all_experts,
            )


@contextmanager
def _answering(module: Any, functions: tuple[str, ...], answer: Any) -> Iterator[None]:
    """Within it, these functions of the module return `answer`, whatever they are asked."""
    replacements: dict[str, Any] = dict.fromkeys(functions, lambda *_, **__: answer)
    with patch.multiple(module, create=True, **replacements):
        yield


class _InertOperators(MetaPathFinder, Loader):
    """Supplies `sgl_kernel` and any module below it, with whatever names are imported from them."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        return ModuleSpec(name, self, is_package=True) if name.partition(".")[0] == "sgl_kernel" else None

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__getattr__"] = MagicMock().__getattr__


def _import_fused_moe() -> Any:
    """Its modules import `sgl_kernel`, which cannot load without a driver, and which we never call."""
    try:
        import_module("sgl_kernel")
    except (ImportError, OSError, RuntimeError):
        sys.meta_path.insert(0, _InertOperators())
    return import_module(f"{_PACKAGE}.fused_moe")
