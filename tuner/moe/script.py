"""The script that `tuner moe` tunes: an engine's kernel, on both products of a layer.

Usage: script.py ENGINE VERSION LAYER_JSON SHIPPED_JSON DEFAULTS_FILE TOKENS

The baseline is the nearest of the entries in SHIPPED_JSON, or else the engine's default. The engine's
defaults for the usual token counts are written to DEFAULTS_FILE.
"""

import json
import sys
from pathlib import Path

import msgspec
import torch

import tuner
from collectors.io.atomic_write import write_atomically
from tuner.export.moe_files import TOKEN_COUNTS, as_text, nearest_entry, parse_entries
from tuner.moe.engines.kernel import MoeKernel, Routing
from tuner.moe.engines.sglang_kernel import SglangKernel
from tuner.moe.engines.vllm_kernel import VllmKernel
from tuner.moe.layer import Layer
from tuner.moe.operands import ExpertProduct, make_products
from tuner.moe.routing import choose_experts
from tuner.moe.space import values_to_try

KERNELS: dict[str, type[MoeKernel]] = {"vllm": VllmKernel, "sglang": SglangKernel}


def moe_layer(
    first: ExpertProduct,
    second: ExpertProduct,
    routing: Routing,
    layer: Layer,
    space: dict[str, tuple[int, ...]],
    engine: str,
    version: str,
    group_n: int,
    group_k: int,
    per_channel_quant: bool,
    gated: bool,
) -> None:
    """`version` keeps two releases' results apart. The last four are stored, for `tuner export`."""
    config = {}
    for name, values in space.items():  # A comprehension would be the caller that is tuned, in Python 3.11.
        config[name] = tuner.param(name, values, default=values[0])
    KERNELS[engine](layer).run(first, second, routing, config)


def main(
    engine: str, version: str, layer_json: str, shipped_json: str, defaults_file: str, token_count: str
) -> None:
    layer = msgspec.convert(json.loads(layer_json), Layer)
    tokens = int(token_count)
    kernel = KERNELS[engine](layer)
    defaults = {count: kernel.default_config(count) for count in TOKEN_COUNTS}
    write_atomically(Path(defaults_file), as_text(defaults).encode())
    shipped = parse_entries(shipped_json)
    baseline = nearest_entry(shipped, tokens) if shipped else kernel.default_config(tokens)
    space = values_to_try(layer, tokens, baseline, amd=bool(torch.version.hip))
    routing = kernel.route(choose_experts(layer, tokens), space["BLOCK_SIZE_M"])
    group_n, group_k = layer.block_shape or (0, 0)
    first, second = make_products(layer, tokens)
    moe_layer(
        first,
        second,
        routing,
        layer,
        space,
        engine,
        version,
        group_n,
        group_k,
        layer.per_channel_quant,
        layer.gated,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
