"""The first stage of split decode attention over a pool of tokens. Usage: split_decode.py [BATCH]

Each sequence's length and its tokens' slots are loaded. A program attends to one part of one sequence.
"""

import sys

import torch
import triton
import triton.language as tl

KV_HEADS = 2
GROUP = 16
HEAD_DIM = 128
CAPACITY = 4096
SPLITS = 4


@triton.jit
def split_decode_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    slots_ptr,
    lengths_ptr,
    out_ptr,
    logsumexp_ptr,
    slots_stride,
    scale,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    HEAD_DIM: tl.constexpr,
    SPLITS: tl.constexpr,
    BLOCK_N: tl.constexpr,
):
    sequence = tl.program_id(0)
    kv_head = tl.program_id(1)
    split = tl.program_id(2)
    heads = (sequence * KV_HEADS + kv_head) * GROUP + tl.arange(0, GROUP)
    dims = tl.arange(0, HEAD_DIM)
    q = tl.load(q_ptr + heads[:, None] * HEAD_DIM + dims[None, :])
    length = tl.load(lengths_ptr + sequence)
    split_length = tl.cdiv(length, SPLITS)
    first = split * split_length
    end = tl.minimum(first + split_length, length)
    peak = tl.full((GROUP,), float("-inf"), tl.float32)
    total = tl.zeros((GROUP,), tl.float32)
    acc = tl.zeros((GROUP, HEAD_DIM), tl.float32)
    for start in range(first, end, BLOCK_N):
        tokens = start + tl.arange(0, BLOCK_N)
        slots = tl.load(slots_ptr + sequence * slots_stride + tokens, mask=tokens < end, other=0)
        offsets = (slots[:, None] * KV_HEADS + kv_head) * HEAD_DIM + dims[None, :]
        k = tl.load(k_ptr + offsets, mask=tokens[:, None] < end, other=0.0)
        v = tl.load(v_ptr + offsets, mask=tokens[:, None] < end, other=0.0)
        scores = tl.where(tokens[None, :] < end, tl.dot(q, tl.trans(k)) * scale, float("-inf"))
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp(scores - new_peak[:, None])
        shrink = tl.exp(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), v, acc * shrink[:, None])
        peak = new_peak
    parts = heads * SPLITS + split
    tl.store(out_ptr + parts[:, None] * HEAD_DIM + dims[None, :], acc / total[:, None])
    tl.store(logsumexp_ptr + parts, peak + tl.log(total))


def main(batch: int = 32) -> None:
    q = torch.randn(batch, KV_HEADS * GROUP, HEAD_DIM, device="cuda", dtype=torch.float16)
    k = torch.randn(batch * CAPACITY, KV_HEADS, HEAD_DIM, device="cuda", dtype=torch.float16)
    v = torch.randn_like(k)
    generator = torch.Generator().manual_seed(batch)
    slots = torch.randperm(batch * CAPACITY, generator=generator, dtype=torch.int32).view(batch, CAPACITY)
    lengths = torch.randint(CAPACITY // 8, CAPACITY + 1, (batch,), generator=generator, dtype=torch.int32)
    out = torch.empty(batch, KV_HEADS * GROUP, SPLITS, HEAD_DIM, device="cuda")
    logsumexp = torch.empty(batch, KV_HEADS * GROUP, SPLITS, device="cuda")
    split_decode_kernel[(batch, KV_HEADS, SPLITS)](
        q,
        k,
        v,
        slots.cuda(),
        lengths.cuda(),
        out,
        logsumexp,
        CAPACITY,
        HEAD_DIM**-0.5,
        KV_HEADS,
        GROUP,
        HEAD_DIM,
        SPLITS,
        BLOCK_N=32,
        num_warps=4,
        num_stages=2,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
