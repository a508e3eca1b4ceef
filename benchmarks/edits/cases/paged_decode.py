"""One decoding step of attention over a paged key and value cache."""

import torch
import triton
import triton.language as tl


@triton.jit
def paged_decode_kernel(
    q_ptr,
    k_cache,
    v_cache,
    table_ptr,
    lengths_ptr,
    out_ptr,
    scale,
    table_stride,
    KV_HEADS: tl.constexpr,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    PAGE: tl.constexpr,
    TILE: tl.constexpr,
):
    seq = tl.program_id(0)
    kv_head = tl.program_id(1)
    length = tl.load(lengths_ptr + seq)
    g = tl.arange(0, 16)[:, None]
    d = tl.arange(0, D)[None, :]
    q_offsets = ((seq * KV_HEADS + kv_head) * GROUP + g) * D + d
    q = tl.load(q_ptr + q_offsets, mask=g < GROUP, other=0.0)

    top = tl.full((16,), float("-inf"), tl.float32)
    norm = tl.zeros((16,), tl.float32)
    acc = tl.zeros((16, D), tl.float32)
    for start in range(0, length, TILE):
        t = start + tl.arange(0, TILE)
        live = t < length
        page = tl.load(table_ptr + seq * table_stride + t // PAGE, mask=live, other=0)
        slot = (page * KV_HEADS + kv_head) * PAGE + t % PAGE
        k = tl.load(k_cache + slot[:, None] * D + d, mask=live[:, None], other=0.0)
        v = tl.load(v_cache + slot[:, None] * D + d, mask=live[:, None], other=0.0)
        s = tl.dot(q, tl.trans(k)) * scale
        s = tl.where(live[None, :], s, float("-inf"))
        new_top = tl.maximum(top, tl.max(s, axis=1))
        p = tl.exp(s - new_top[:, None])
        rescale = tl.exp(top - new_top)
        norm = norm * rescale + tl.sum(p, axis=1)
        acc = acc * rescale[:, None] + tl.dot(p.to(tl.float16), v)
        top = new_top
    tl.store(out_ptr + q_offsets, (acc / norm[:, None]).to(tl.float16), mask=g < GROUP)


BATCH = 48
CONTEXT = 1536
KV_HEADS = 8
GROUP = 4
HEAD_DIM = 128
PAGE = 16

pages = BATCH * CONTEXT // PAGE
q = torch.randn(BATCH, KV_HEADS * GROUP, HEAD_DIM, device="cuda", dtype=torch.float16)
k_cache = torch.randn(pages, KV_HEADS, PAGE, HEAD_DIM, device="cuda", dtype=torch.float16)
v_cache = torch.randn_like(k_cache)
table = torch.randperm(pages, device="cuda").to(torch.int32).view(BATCH, -1)
lengths = torch.full((BATCH,), CONTEXT - 5, device="cuda", dtype=torch.int32)
out = torch.empty_like(q)
paged_decode_kernel[(BATCH, KV_HEADS)](
    q,
    k_cache,
    v_cache,
    table,
    lengths,
    out,
    HEAD_DIM**-0.5,
    table.stride(0),
    KV_HEADS,
    GROUP,
    HEAD_DIM,
    PAGE,
    TILE=64,
    num_warps=4,
    num_stages=3,
)
