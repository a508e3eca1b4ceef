"""The cost of FlashAttention, in which a program takes a tile of queries through the keys they attend to."""

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.operators.kernel import (
    LibraryKernel,
    alignment,
    demand_of,
    flops_per_clock,
    multiplying,
    stream,
    traffic,
)
from perfmodel.operators.operator import BYTES, STORED_BYTES, Operator
from perfmodel.timing import Amount

KEY_TILE = 128
PORTABLE_KEY_TILE, PORTABLE_SPLITS, PORTABLE_FLOPS_PER_CLOCK = 32, 8, 1024
"""An engine's Triton kernels are written for any GPU, and make little use of wide tensor cores."""
PORTABLE_GATHERS = 2
"""A portable decode waits for each tile of keys and of values, whose pages it has just looked up."""
FLOAT_INSTRUCTIONS_PER_SCORE = 4
MAX_SPLITS, MIN_SPLIT_KEYS = 64, 256


def attention_kernels(operator: Operator, gpu: GpuSpec) -> list[LibraryKernel]:
    """Four kernels: attention, merging a decode's splits, storing new keys and values, quantizing queries."""
    batch, tokens, heads, width = operator.batch, operator.tokens, operator.heads, operator.head_dim
    decodes = operator.op == "attention_decode"
    kv_heads: Amount = np.where(operator.kv_heads > 0, operator.kv_heads, heads)
    query_bytes, key_bytes = BYTES[operator.dtype], STORED_BYTES[operator.stored_dtype or operator.dtype]
    queries, group, window = 1.0 if decodes else tokens, heads / kv_heads, operator.window
    portable, cached_bytes = operator.library == "triton", key_bytes
    # A prefill reads the new keys in place. A portable kernel masks a window, and skips nothing.
    if not decodes:
        key_bytes, window = query_bytes, window * (not portable)

    # The heads that share their keys share a tile.
    rows = np.clip(2 ** np.ceil(np.log2(queries * group)), 16, np.where(width > 192, 64, 128))
    tiles = batch * kv_heads * np.ceil(queries * group / rows)
    max_keys: Amount = np.where(window > 0, np.minimum(tokens, window), tokens)
    keys = seen_keys = max_keys
    if operator.causal and not decodes:
        seen_keys = max_keys * (1 - max_keys / tokens / 2)
        keys = np.minimum(tokens, seen_keys + KEY_TILE / 2)
    splits = np.clip(np.minimum(2 * gpu.sm_count // tiles, keys // MIN_SPLIT_KEYS), 1, MAX_SPLITS)
    splits = np.minimum(splits, PORTABLE_SPLITS) if portable else splits
    key_tile = PORTABLE_KEY_TILE if portable else KEY_TILE
    splits = splits if decodes else np.ones_like(splits)
    programs, scores = tiles * splits, rows * np.maximum(keys / splits, KEY_TILE / 2)

    read_bytes = 2 * keys / splits * width * key_bytes
    all_query_elements = batch * queries * heads * width
    query_tile_bytes = all_query_elements * query_bytes / tiles
    result_bytes = all_query_elements * np.where(splits > 1, 4 * splits, max(2, query_bytes))
    head_bytes = 2 * (max_keys if decodes else tokens) * width * key_bytes
    unused = max(1.0, flops_per_clock(gpu, operator.unit) / PORTABLE_FLOPS_PER_CLOCK) if portable else 1.0
    work = multiplying(gpu, operator.unit, 4 * scores * width * unused)
    softmax = scores * FLOAT_INSTRUCTIONS_PER_SCORE / gpu.warp_size
    work["float_instructions"] = work.get("float_instructions", 0.0) + softmax
    demand = demand_of(
        gpu,
        steady=traffic(
            gpu,
            read_bytes,
            prefetches=np.ceil(keys / splits / key_tile),
            shared_bytes=read_bytes,
            special_instructions=scores / gpu.warp_size,
            round_trips=PORTABLE_GATHERS * (portable and decodes) * np.ceil(keys / splits / key_tile),
            **work,
        ),
        rest=traffic(gpu, query_tile_bytes, result_bytes / programs, round_trips=2.0, barriers=4.0),
        prefetch_distance=1.0 if portable else 2.0,
        programs=programs,
        longest_program=np.maximum(1.0, max_keys / keys),
        warps=np.where(rows > 64, 8.0, 4.0),
        resident_programs=np.where(rows > 64, 1.0, 2.0),
        first_read_bytes=batch * kv_heads * head_bytes + all_query_elements * query_bytes,
        written_bytes=result_bytes,
    )
    features = {
        **{"group": group, "head_dim": width, "keys": keys, "tokens": tokens, "rows": rows, "splits": splits},
        **{"batch": batch, "kv_heads": kv_heads, "heads": heads},
        "row_fill": batch * queries * heads / (tiles * rows),
        "seen_share": max_keys / tokens,
        "windowed": 1.0 * (operator.window > 0),
        "tiles_per_sm": tiles / gpu.sm_count,
        "unshared_tiles_per_sm": batch * heads * np.ceil(queries / 128) / gpu.sm_count,
        "group_alignment": alignment(group),
    }
    new_elements = 2 * batch * queries * kv_heads * width
    return [
        LibraryKernel(demand, 1.0, 4 * all_query_elements * seen_keys, features),
        stream(gpu, result_bytes, 2 * all_query_elements, launches=1.0 * (splits > 1)),
        stream(gpu, 2 * new_elements, cached_bytes * new_elements),
        stream(gpu, 2 * all_query_elements, all_query_elements, launches=1.0 * (query_bytes < 2)),
    ]
