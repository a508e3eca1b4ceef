"""What we need of an engine's fused-MoE kernel. None of it may use the engine's compiled operators."""

from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import torch
import triton.language as tl

from collectors.records.config import Config
from tuner.moe.layer import Layer
from tuner.moe.operands import ExpertProduct
from tuner.moe.routing import Sorting


class Routing(NamedTuple):
    chosen_experts: Any
    """[tokens, top_k]."""
    router_weights: Any
    block_rows: tuple[int, ...]
    sortings: tuple[Sorting, ...]
    """One for each of `block_rows`."""


class MoeKernel(ABC):
    """Making one imports the engine, and may be done again in the same process."""

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    @abstractmethod
    def default_config(self, tokens: int) -> Config:
        """What the engine uses when it has no file. It may lack compiler options."""

    @abstractmethod
    def sort(self, chosen_experts: Any, block_rows: int) -> Sorting:
        """The routing, laid out as the engine would for this BLOCK_SIZE_M."""

    @abstractmethod
    def launch(self, product: ExpertProduct, routing: Routing, arguments: dict[str, Any]) -> None:
        """Launch the kernel once, with `arguments` among the keywords of the engine's launcher."""

    def route(self, chosen_experts: Any, block_rows: tuple[int, ...]) -> Routing:
        router_weights = 0.5 + torch.rand(chosen_experts.shape, device=chosen_experts.device)
        sortings = tuple(self.sort(chosen_experts, rows) for rows in block_rows)
        return Routing(chosen_experts, router_weights, block_rows, sortings)

    def run(self, first: ExpertProduct, second: ExpertProduct, routing: Routing, config: Config) -> None:
        """Both products, with the keywords that the two engines' launchers have in common."""
        layer, sorting = self.layer, routing.sortings[routing.block_rows.index(int(config["BLOCK_SIZE_M"]))]
        for product in (first, second):
            arguments = {
                "A": product.inputs,
                "B": product.weights,
                "C": product.output,
                "A_scale": product.input_scales,
                "B_scale": product.weight_scales,
                "topk_weights": routing.router_weights,
                "sorted_token_ids": sorting.slots,
                "expert_ids": sorting.block_experts,
                "num_tokens_post_padded": sorting.used_rows,
                "mul_routed_weight": product is second,
                "top_k": 1 if product is second else layer.top_k,
                "config": dict(config),
                "compute_type": tl.bfloat16 if layer.activation_dtype == "bf16" else tl.float16,
                "per_channel_quant": layer.per_channel_quant,
                "block_shape": self.block_shape,
            }
            forms = ("fp8_w8a8", "int8_w8a8", "int8_w8a16", "int4_w4a16")
            self.launch(product, routing, arguments | {f"use_{form}": form == layer.dtype for form in forms})

    @property
    def block_shape(self) -> list[int] | None:
        return list(self.layer.block_shape) if self.layer.block_shape else None
