"""The script that `tuner moe` tunes: an engine's kernel, on both products of a layer.

Usage: script.py ENGINE VERSION LAYER_JSON TOKENS
"""

import json
import sys

import msgspec
import torch

import tuner
from tuner.commands.moe.engines.kernel import MoeKernel, Routing
from tuner.commands.moe.engines.sglang_kernel import SglangKernel
from tuner.commands.moe.engines.vllm_kernel import VllmKernel
from tuner.commands.moe.layer import Layer
from tuner.commands.moe.operands import Product, make_products
from tuner.commands.moe.routing import choose_experts
from tuner.commands.moe.space import values_to_try

KERNELS: dict[str, type[MoeKernel]] = {"vllm": VllmKernel, "sglang": SglangKernel}


def moe_layer(
    first: Product,
    second: Product,
    routing: Routing,
    layer: Layer,
    space: dict[str, tuple[int, ...]],
    engine: str,
    version: str,
    group_n: int,
    group_k: int,
    per_channel_quant: bool,
) -> None:
    """`version` keeps two releases' results apart. The last three are stored, for `tuner export`."""
    config = {}
    for name, values in space.items():  # A comprehension would be the caller that is tuned, in Python 3.11.
        config[name] = tuner.param(name, values, default=values[0])
    KERNELS[engine](layer).run(first, second, routing, config)


def main(engine: str, version: str, layer_json: str, token_count: str) -> None:
    layer, tokens = msgspec.convert(json.loads(layer_json), Layer), int(token_count)
    kernel = KERNELS[engine](layer)
    space = values_to_try(layer, tokens, kernel.default_config(tokens), amd=bool(torch.version.hip))
    routing = kernel.route(choose_experts(layer, tokens), space["BLOCK_SIZE_M"])
    group_n, group_k = layer.block_shape or (0, 0)
    first, second = make_products(layer, tokens)
    moe_layer(
        first, second, routing, layer, space, engine, version, group_n, group_k, layer.per_channel_quant
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
