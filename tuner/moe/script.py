"""The script that `tuner moe` tunes: an engine's mixture-of-experts kernel, on both products of a layer.

Usage: script.py ENGINE VERSION LAYER_JSON SHIPPED_JSON DEFAULTS_FILE TOKENS

It runs in a child process like any user's script, once for each number of tokens. The engine, vLLM or SGLang,
uses one configuration for the layer's two matrix products. So what is tuned is not either launch, but the
function `moe_layer`, which asks for that configuration through `tuner.param`.

SHIPPED_JSON holds any configurations that the engine ships for this layer, by token count. The baseline,
which the search must beat, is the nearest of those, or else the engine's default. The engine's defaults for
the usual token counts are written to DEFAULTS_FILE, because the parent process never imports the engine.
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
    *,
    engine: str,
    version: str,
    group_n: int,
    group_k: int,
    per_channel_quant: bool,
    gated: bool,
) -> None:
    """Launch both products in one configuration. `space` has each parameter's values, the baseline's first.

    The arguments from `version` on are not read here, but the tuner stores a call's scalars with its result.
    `version` keeps two releases of an engine apart. `tuner export` names the engine's file by the others, of
    which `group_n` and `group_k` are the shape of a block of weights with one scale, or 0.
    """
    config = {}
    for name, values in space.items():  # A comprehension would be the caller that is tuned, in Python 3.11.
        config[name] = tuner.param(name, values, default=values[0])
    KERNELS[engine](layer).run(first, second, routing, config)


def main(
    engine: str, version: str, layer_json: str, shipped_json: str, defaults_file: str, token_count: str
) -> None:
    """Write the engine's defaults, make random inputs, and call `moe_layer` once."""
    layer = msgspec.convert(json.loads(layer_json), Layer)
    tokens = int(token_count)
    kernel = KERNELS[engine](layer)
    defaults = {count: kernel.default_config(count) for count in TOKEN_COUNTS}
    write_atomically(Path(defaults_file), as_text(defaults).encode())

    shipped = parse_entries(shipped_json)
    baseline = nearest_entry(shipped, tokens) if shipped else kernel.default_config(tokens)
    space = values_to_try(layer, tokens, baseline, amd=bool(torch.version.hip))
    routing = kernel.route(choose_experts(layer, tokens), space["BLOCK_SIZE_M"])
    first, second = make_products(layer, tokens)
    group_n, group_k = layer.block_shape or (0, 0)
    moe_layer(
        first,
        second,
        routing,
        layer,
        space,
        engine=engine,
        version=version,
        group_n=group_n,
        group_k=group_k,
        per_channel_quant=layer.per_channel_quant,
        gated=layer.gated,
    )


if __name__ == "__main__":
    main(*sys.argv[1:])
