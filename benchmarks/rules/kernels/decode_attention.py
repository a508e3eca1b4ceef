"""Decode attention over a padded KV cache, with loaded lengths. Usage: decode_attention.py [BATCH]"""

import sys

import torch
import triton
import triton.language as tl

KV_HEADS = 2
GROUP = 64
HEAD_DIM = 128
CAPACITY = 2048


@triton.jit
def decode_attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    lengths_ptr,
    out_ptr,
    capacity,
    scale,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    BLOCK_H: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    heads = tl.program_id(0) * BLOCK_H + tl.arange(0, BLOCK_H)
    cache = tl.program_id(2) * KV_HEADS + tl.program_id(1)
    dims = tl.arange(0, HEAD_DIM)
    q_offsets = (cache * GROUP + heads[:, None]) * HEAD_DIM + dims[None, :]
    q = tl.load(q_ptr + q_offsets, mask=heads[:, None] < GROUP, other=0.0)
    length = tl.load(lengths_ptr + tl.program_id(2))
    peak = tl.full((BLOCK_H,), float("-inf"), tl.float32)
    total = tl.zeros((BLOCK_H,), tl.float32)
    acc = tl.zeros((BLOCK_H, HEAD_DIM), tl.float32)
    for start in range(0, length, BLOCK_N):
        keys = start + tl.arange(0, BLOCK_N)
        offsets = (cache.to(tl.int64) * capacity + keys[:, None]) * HEAD_DIM + dims[None, :]
        k = tl.load(k_ptr + offsets, mask=keys[:, None] < length, other=0.0)
        v = tl.load(v_ptr + offsets, mask=keys[:, None] < length, other=0.0)
        scores = tl.where(keys[None, :] < length, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        shrink = tl.exp(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), v, acc * shrink[:, None])
        peak = new_peak
    tl.store(out_ptr + q_offsets, (acc / total[:, None]).to(tl.float16), mask=heads[:, None] < GROUP)


def main(batch: int = 32) -> None:
    q = torch.randn(batch, KV_HEADS, GROUP, HEAD_DIM, device="cuda", dtype=torch.float16)
    k = torch.randn(batch, KV_HEADS, CAPACITY, HEAD_DIM, device="cuda", dtype=torch.float16)
    v = torch.randn_like(k)
    generator = torch.Generator().manual_seed(batch)
    lengths = torch.randint(CAPACITY // 8, CAPACITY + 1, (batch,), generator=generator, dtype=torch.int32)
    out = torch.empty_like(q)
    decode_attention_kernel[lambda meta: (triton.cdiv(GROUP, meta["BLOCK_H"]), KV_HEADS, batch)](
        q,
        k,
        v,
        lengths.cuda(),
        out,
        CAPACITY,
        HEAD_DIM**-0.5,
        KV_HEADS,
        GROUP,
        HEAD_DIM,
        BLOCK_H=32,
        BLOCK_N=64,
        num_warps=4,
        num_stages=2,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
