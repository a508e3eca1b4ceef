"""Describes the kernels of FlashAttention, for the analytical model.

Each program (thread block) takes one tile of queries through the keys and values that those queries attend
to. A *prefill* has a query for every token of a prompt. A *decode* has one query for each sequence, and so
few tiles that it also splits the keys among several programs, whose results a second kernel merges. A *score*
is the product of one query and one key. The *portable* kernels are a serving engine's Triton ones, which are
written for any GPU. An `Amount` is a number, or an array with one for each of several calls.
"""

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.demand import Phase
from perfmodel.operators.kernel import (
    ACTIVATION_BYTES,
    PARTIAL_BYTES,
    LibraryKernel,
    alignment,
    demand_of,
    flops_per_clock,
    multiplication_work,
    next_power_of_two,
    streaming_kernel,
    traffic,
)
from perfmodel.operators.operator import BYTES, STORED_BYTES, Operator
from perfmodel.timing import Amount

MIN_TILE_ROWS = 16
SMALL_TILE_ROWS = 64
LARGE_TILE_ROWS = 128
MAX_HEAD_DIM_OF_LARGE_TILE = 192
KEY_TILE = 128
"""The keys that each iteration of a program's loop consumes."""
MAX_SPLITS = 64
MIN_SPLIT_KEYS = 256
SPLIT_PROGRAMS_PER_SM = 2
"""A decode splits its keys until each SM has this many programs."""

PORTABLE_KEY_TILE = 32
PORTABLE_MAX_SPLITS = 8
PORTABLE_FLOPS_PER_CLOCK = 1024
"""The most that a portable kernel gets from one SM, as it makes little use of wide tensor cores."""
PORTABLE_GATHERS = 2
"""A portable decode waits for each tile of keys and of values, whose pages it has just looked up."""

FLOAT_INSTRUCTIONS_PER_SCORE = 4
"""The arithmetic of the softmax, beside one exponential."""
FLOPS_PER_SCORE_ELEMENT = 4
"""For each element of a head: a multiply-add with the key, and another with the value."""


def attention_kernels(operator: Operator, gpu: GpuSpec) -> list[LibraryKernel]:
    """Describe the four kernels of an attention operator, with the main one first."""
    tiling = _AttentionTiling(operator, gpu)
    attend = _main_kernel(operator, gpu, tiling)
    merge_splits = streaming_kernel(
        gpu,
        read_bytes=attend.demand.written_bytes,
        written_bytes=ACTIVATION_BYTES * tiling.query_elements,
        launches=np.where(tiling.splits > 1, 1.0, 0.0),
    )
    new_kv_elements = 2 * operator.batch * tiling.queries * tiling.kv_heads * operator.head_dim
    store_keys_and_values = streaming_kernel(
        gpu,
        read_bytes=ACTIVATION_BYTES * new_kv_elements,
        written_bytes=_cached_element_bytes(operator) * new_kv_elements,
    )
    quantize_queries = streaming_kernel(
        gpu,
        read_bytes=ACTIVATION_BYTES * tiling.query_elements,
        written_bytes=tiling.query_elements,
        launches=1.0 if BYTES[operator.dtype] < ACTIVATION_BYTES else 0.0,
    )
    return [attend, merge_splits, store_keys_and_values, quantize_queries]


class _AttentionTiling:
    """The division of an attention operator's queries and keys among programs."""

    def __init__(self, operator: Operator, gpu: GpuSpec) -> None:
        self.decodes = operator.op == "attention_decode"
        self.portable = operator.library == "triton"
        self.queries: Amount = 1.0 if self.decodes else operator.tokens
        """For each sequence and head."""
        self.query_elements: Amount = operator.batch * self.queries * operator.heads * operator.head_dim
        self.kv_heads: Amount = np.where(operator.kv_heads > 0, operator.kv_heads, operator.heads)
        self.group: Amount = operator.heads / self.kv_heads
        """How many query heads share one head of keys."""

        max_rows = np.where(operator.head_dim > MAX_HEAD_DIM_OF_LARGE_TILE, SMALL_TILE_ROWS, LARGE_TILE_ROWS)
        if self.decodes or self._packs_heads(gpu):
            group_queries = self.queries * self.group
            self.rows: Amount = np.clip(next_power_of_two(group_queries), MIN_TILE_ROWS, max_rows)
            """The queries in one tile."""
            self.tiles: Amount = operator.batch * self.kv_heads * np.ceil(group_queries / self.rows)
        else:
            self.rows = max_rows
            self.tiles = operator.batch * operator.heads * np.ceil(self.queries / self.rows)

        self.max_keys: Amount = self._max_keys(operator)
        """The keys that the longest program visits."""
        self.seen_keys: Amount = self.max_keys
        """The keys that the average query attends to."""
        self.visited_keys: Amount = self.max_keys
        """The keys that the average tile is multiplied with, which include some that are then masked."""
        if operator.causal and not self.decodes:
            self.seen_keys = self.max_keys * (1 - self.max_keys / operator.tokens / 2)
            self.visited_keys = np.minimum(operator.tokens, self.seen_keys + KEY_TILE / 2)
        self.splits: Amount = self._splits(gpu)
        """How many programs share the keys of one tile."""

    def _packs_heads(self, gpu: GpuSpec) -> bool:
        """Return whether the heads of a group share a prefill's tiles, as in FlashAttention 3 and FlashInfer.

        Triton's kernel gives each head its own, as do those for Blackwell's tensor memory.
        """
        return not (self.portable or gpu.tensor_memory_columns)

    def _max_keys(self, operator: Operator) -> Amount:
        if self.portable and not self.decodes:  # That kernel masks a window, and skips nothing.
            return operator.tokens
        return np.where(operator.window > 0, np.minimum(operator.tokens, operator.window), operator.tokens)

    def _splits(self, gpu: GpuSpec) -> Amount:
        if not self.decodes:
            return np.ones_like(self.tiles)
        to_fill_gpu = SPLIT_PROGRAMS_PER_SM * gpu.sm_count // self.tiles
        splits = np.minimum(to_fill_gpu, self.visited_keys // MIN_SPLIT_KEYS)
        return np.clip(splits, 1, PORTABLE_MAX_SPLITS if self.portable else MAX_SPLITS)


def _cached_element_bytes(operator: Operator) -> float:
    return STORED_BYTES[operator.stored_dtype or operator.dtype]


def _main_kernel(operator: Operator, gpu: GpuSpec, tiling: _AttentionTiling) -> LibraryKernel:
    """Describe the kernel that computes the scores and applies them to the values."""
    element_bytes = BYTES[operator.dtype]
    if tiling.decodes:
        key_element_bytes = _cached_element_bytes(operator)
        distinct_keys = tiling.max_keys
    else:  # A prefill reads the new keys in place, and not from the cache.
        key_element_bytes = element_bytes
        distinct_keys = operator.tokens
    kv_head_bytes = 2 * distinct_keys * operator.head_dim * key_element_bytes
    query_bytes = tiling.query_elements * element_bytes
    output_element_bytes = max(ACTIVATION_BYTES, element_bytes)
    written_bytes = tiling.query_elements * np.where(
        tiling.splits > 1, PARTIAL_BYTES * tiling.splits, output_element_bytes
    )
    programs = tiling.tiles * tiling.splits
    has_large_tile = tiling.rows > SMALL_TILE_ROWS
    demand = demand_of(
        gpu,
        steady=_loop_over_keys(operator, gpu, tiling, key_element_bytes),
        unpipelined=traffic(
            gpu, query_bytes / tiling.tiles, written_bytes / programs, round_trips=2.0, barriers=4.0
        ),
        prefetch_distance=1.0 if tiling.portable else 2.0,
        programs=programs,
        longest_program=np.maximum(1.0, tiling.max_keys / tiling.visited_keys),
        warps=np.where(has_large_tile, 8.0, 4.0),
        resident_programs=np.where(has_large_tile, 1.0, 2.0),
        first_read_bytes=operator.batch * tiling.kv_heads * kv_head_bytes + query_bytes,
        written_bytes=written_bytes,
    )
    useful_flops = FLOPS_PER_SCORE_ELEMENT * tiling.query_elements * tiling.seen_keys
    return LibraryKernel(demand, flops=useful_flops, features=_features(operator, gpu, tiling))


def _loop_over_keys(
    operator: Operator, gpu: GpuSpec, tiling: _AttentionTiling, key_element_bytes: float
) -> Phase:
    """Return the work of the average program's loop."""
    keys = tiling.visited_keys / tiling.splits
    iterations = np.ceil(keys / (PORTABLE_KEY_TILE if tiling.portable else KEY_TILE))
    read_bytes = 2 * keys * operator.head_dim * key_element_bytes
    scores = tiling.rows * np.maximum(keys, KEY_TILE / 2)
    flops = FLOPS_PER_SCORE_ELEMENT * scores * operator.head_dim
    if tiling.portable:  # The tensor cores' unused share is charged as more work.
        flops = flops * max(1.0, flops_per_clock(gpu, operator.unit) / PORTABLE_FLOPS_PER_CLOCK)
    work = multiplication_work(gpu, operator.unit, flops)
    softmax_instructions = scores * FLOAT_INSTRUCTIONS_PER_SCORE / gpu.warp_size
    work["float_instructions"] = work.get("float_instructions", 0.0) + softmax_instructions
    if tiling.portable and tiling.decodes:
        work["round_trips"] = PORTABLE_GATHERS * iterations
    return traffic(
        gpu,
        read_bytes,
        prefetches=iterations,
        shared_bytes=read_bytes,
        special_instructions=scores / gpu.warp_size,
        **work,
    )


def _features(operator: Operator, gpu: GpuSpec, tiling: _AttentionTiling) -> dict[str, Amount]:
    """Describe the problem and its tiling for the learned correction."""
    all_queries = operator.batch * tiling.queries * operator.heads
    tiles_if_unshared = operator.batch * operator.heads * np.ceil(tiling.queries / LARGE_TILE_ROWS)
    return {
        "group": tiling.group,
        "head_dim": operator.head_dim,
        "keys": tiling.visited_keys,
        "tokens": operator.tokens,
        "rows": tiling.rows,
        "splits": tiling.splits,
        "batch": operator.batch,
        "kv_heads": tiling.kv_heads,
        "heads": operator.heads,
        "row_fill": all_queries / (tiling.tiles * tiling.rows),
        "seen_share": tiling.max_keys / operator.tokens,
        "windowed": np.where(operator.window > 0, 1.0, 0.0),
        "tiles_per_sm": tiling.tiles / gpu.sm_count,
        "unshared_tiles_per_sm": tiles_if_unshared / gpu.sm_count,
        "group_alignment": alignment(tiling.group),
    }
