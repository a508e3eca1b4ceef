"""Causal prefill attention in which groups of query heads share a key and value head."""

import torch
import triton
import triton.language as tl


@triton.jit
def prefill_kernel(
    Q,
    K,
    V,
    Out,
    Lse,
    seq_len,
    scale,
    GROUP: tl.constexpr,
    D: tl.constexpr,
    BM: tl.constexpr,
    BN: tl.constexpr,
):
    block = tl.program_id(0)
    head = tl.program_id(1)
    rows = block * BM + tl.arange(0, BM)
    dims = tl.arange(0, D)
    q_offsets = (head * seq_len + rows[:, None]) * D + dims[None, :]
    kv_base = (head // GROUP) * seq_len * D
    q = tl.load(Q + q_offsets)
    m_i = tl.full((BM,), float("-inf"), dtype=tl.float32)
    l_i = tl.zeros((BM,), dtype=tl.float32)
    acc = tl.zeros((BM, D), dtype=tl.float32)
    for start in range(0, (block + 1) * BM, BN):
        cols = start + tl.arange(0, BN)
        k = tl.load(K + kv_base + cols[None, :] * D + dims[:, None])
        scores = tl.dot(q, k) * (scale * 1.44269504)
        scores = tl.where(rows[:, None] >= cols[None, :], scores, float("-inf"))
        m_new = tl.maximum(m_i, tl.max(scores, axis=1))
        p = tl.exp2(scores - m_new[:, None])
        alpha = tl.exp2(m_i - m_new)
        l_i = l_i * alpha + tl.sum(p, axis=1)
        v = tl.load(V + kv_base + cols[:, None] * D + dims[None, :])
        acc = tl.dot(p.to(v.dtype), v, acc * alpha[:, None])
        m_i = m_new
    tl.store(Lse + head * seq_len + rows, m_i + tl.log2(l_i))
    tl.store(Out + q_offsets, (acc / l_i[:, None]).to(tl.float16))


Q_HEADS = 32
KV_HEADS = 8
SEQ_LEN = 4096
HEAD_DIM = 128

q = torch.randn(Q_HEADS, SEQ_LEN, HEAD_DIM, device="cuda", dtype=torch.float16)
k = torch.randn(KV_HEADS, SEQ_LEN, HEAD_DIM, device="cuda", dtype=torch.float16)
v = torch.randn_like(k)
out = torch.empty_like(q)
lse = torch.empty(Q_HEADS, SEQ_LEN, device="cuda")
prefill_kernel[(SEQ_LEN // 128, Q_HEADS)](
    q,
    k,
    v,
    out,
    lse,
    SEQ_LEN,
    HEAD_DIM**-0.5,
    GROUP=Q_HEADS // KV_HEADS,
    D=HEAD_DIM,
    BM=128,
    BN=64,
    num_warps=8,
    num_stages=3,
)
