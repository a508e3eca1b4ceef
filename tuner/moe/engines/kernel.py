"""The interface through which `tuner moe` launches an engine's fused mixture-of-experts (MoE) kernel.

The engine is vLLM or SGLang, and each has a subclass of `MoeKernel`. The kernel is written in Triton. One
launch multiplies every token by the weights of the experts that it was routed to. A layer needs two such
products. A sorting lists the tokens by expert in padded blocks, so it depends on the rows in a block.
"""

from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
import triton.language as tl

from collectors.records.config import Config
from tuner.moe.layer import Layer
from tuner.moe.operands import ExpertProduct
from tuner.moe.routing import Sorting

_QUANTISED_DTYPES = ("fp8_w8a8", "int8_w8a8", "int8_w8a16", "int4_w4a16")
"""The launchers take a flag for each of these, such as `use_fp8_w8a8`."""


class Routing(NamedTuple):
    """The experts of each token, sorted beforehand for every block size, so that sorting is never timed."""

    chosen_experts: torch.Tensor
    """[tokens, top_k]."""
    router_weights: torch.Tensor
    """[tokens, top_k]: the factor on each expert's output."""
    block_rows: tuple[int, ...]
    """The values of BLOCK_SIZE_M that may be tried."""
    sortings: tuple[Sorting, ...]
    """One for each of `block_rows`."""

    def sorting_for(self, block_rows: int) -> Sorting:
        return self.sortings[self.block_rows.index(block_rows)]


class MoeKernel(ABC):
    """An engine's kernel, for one layer.

    Making an instance imports the engine, and may be done again in the same process. No method may use the
    engine's compiled operators, because those cannot load on a machine with no GPU.
    """

    def __init__(self, layer: Layer) -> None:
        self.layer = layer

    @abstractmethod
    def default_config(self, tokens: int) -> Config:
        """Return the configuration that the engine uses when it has no file. It may lack compiler options."""

    @abstractmethod
    def sort(self, chosen_experts: torch.Tensor, block_rows: int) -> Sorting:
        """Lay out the routing as the engine would for this BLOCK_SIZE_M."""

    @abstractmethod
    def launch(self, product: ExpertProduct, routing: Routing, arguments: dict[str, object]) -> None:
        """Launch the kernel once, with `arguments` among the keywords of the engine's launcher."""

    @property
    def block_shape(self) -> list[int] | None:
        """The shape of a block of weights with one scale, as the list that the engines take."""
        return list(self.layer.block_shape) if self.layer.block_shape else None

    def route(self, chosen_experts: torch.Tensor, block_rows: tuple[int, ...]) -> Routing:
        """Draw random router weights, and sort the tokens for each block size."""
        router_weights = 0.5 + torch.rand(chosen_experts.shape, device=chosen_experts.device)
        return Routing(
            chosen_experts=chosen_experts,
            router_weights=router_weights,
            block_rows=block_rows,
            sortings=tuple(self.sort(chosen_experts, rows) for rows in block_rows),
        )

    def run(self, first: ExpertProduct, second: ExpertProduct, routing: Routing, config: Config) -> None:
        """Launch both products, with the keywords that the two engines' launchers have in common."""
        layer = self.layer
        sorting = routing.sorting_for(int(config["BLOCK_SIZE_M"]))
        dtype_flags = {f"use_{dtype}": dtype == layer.dtype for dtype in _QUANTISED_DTYPES}
        for product in (first, second):
            # The second has a row of input for each visit to an expert, and applies the router's weights.
            is_second = product is second
            arguments: dict[str, object] = {
                "A": product.inputs,
                "B": product.weights,
                "C": product.output,
                "A_scale": product.input_scales,
                "B_scale": product.weight_scales,
                "topk_weights": routing.router_weights,
                "sorted_token_ids": sorting.slots,
                "expert_ids": sorting.block_experts,
                "num_tokens_post_padded": sorting.used_rows,
                "mul_routed_weight": is_second,
                "top_k": 1 if is_second else layer.top_k,
                "config": dict(config),
                "compute_type": tl.bfloat16 if layer.activation_dtype == "bf16" else tl.float16,
                "per_channel_quant": layer.per_channel_quant,
                "block_shape": self.block_shape,
                **dtype_flags,
            }
            self.launch(product, routing, arguments)
