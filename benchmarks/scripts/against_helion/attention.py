"""Flash attention in float16, with no causal mask. Usage: python attention.py HEADS LENGTH HEAD_DIM"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def attention(
    q, k, v, out, length, scale, HEAD_DIM: tl.constexpr, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr
):
    head_start = tl.program_id(1) * length * HEAD_DIM
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    features = tl.arange(0, HEAD_DIM)
    query_offsets = head_start + rows[:, None] * HEAD_DIM + features[None, :]
    queries = tl.load(q + query_offsets, mask=rows[:, None] < length, other=0.0)
    base_2_scale = scale * 1.44269504
    peak = tl.full((BLOCK_M,), -float("inf"), tl.float32)
    total = tl.zeros((BLOCK_M,), tl.float32)
    mixed = tl.zeros((BLOCK_M, HEAD_DIM), tl.float32)
    for start in range(0, length, BLOCK_N):
        columns = start + tl.arange(0, BLOCK_N)
        key_offsets = head_start + columns[:, None] * HEAD_DIM + features[None, :]
        keys = tl.load(k + key_offsets, mask=columns[:, None] < length, other=0.0)
        scores = tl.dot(queries, tl.trans(keys)) * base_2_scale
        scores = tl.where(columns[None, :] < length, scores, -float("inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        decay = tl.exp2(peak - new_peak)
        total = total * decay + tl.sum(weights, 1)
        values = tl.load(v + key_offsets, mask=columns[:, None] < length, other=0.0)
        mixed = tl.dot(weights.to(tl.float16), values, mixed * decay[:, None])
        peak = new_peak
    tl.store(out + query_offsets, (mixed / total[:, None]).to(tl.float16), mask=rows[:, None] < length)


def run(q, k, v):
    heads, length, head_dim = q.shape
    out = torch.empty_like(q)

    def grid(config):
        return triton.cdiv(length, config["BLOCK_M"]), heads

    attention[grid](q, k, v, out, length, head_dim**-0.5, HEAD_DIM=head_dim, BLOCK_M=128, BLOCK_N=64)
    return out


def reference(q, k, v):
    return torch.nn.functional.scaled_dot_product_attention(q.float(), k.float(), v.float())


def make_inputs(heads, length, head_dim):
    return tuple(torch.randn(heads, length, head_dim, device="cuda", dtype=torch.float16) for _ in range(3))


if __name__ == "__main__":
    run(*make_inputs(*map(int, sys.argv[1:])))
