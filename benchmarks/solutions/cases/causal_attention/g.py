"""Model-written. Tiled causal attention with an online softmax."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def causal_attn_kernel(
    q_ptr, k_ptr, v_ptr, out_ptr, n_ctx, scale, D: tl.constexpr, BLOCK_Q: tl.constexpr, BLOCK_KV: tl.constexpr
):
    pid_q = tl.program_id(0)
    offset = tl.program_id(1) * n_ctx * D
    q_idx = pid_q * BLOCK_Q + tl.arange(0, BLOCK_Q)
    feat = tl.arange(0, D)
    q_mask = q_idx[:, None] < n_ctx
    q = tl.load(q_ptr + offset + q_idx[:, None] * D + feat[None, :], mask=q_mask, other=0.0)
    q = (q * scale).to(tl.float16)

    max_score = tl.full((BLOCK_Q,), -1.0e9, dtype=tl.float32)
    normalizer = tl.zeros((BLOCK_Q,), dtype=tl.float32)
    output = tl.zeros((BLOCK_Q, D), dtype=tl.float32)
    for kv_start in range(0, tl.minimum((pid_q + 1) * BLOCK_Q, n_ctx), BLOCK_KV):
        kv_idx = kv_start + tl.arange(0, BLOCK_KV)
        k = tl.load(
            k_ptr + offset + kv_idx[None, :] * D + feat[:, None], mask=kv_idx[None, :] < n_ctx, other=0.0
        )
        scores = tl.dot(q, k) + tl.where(q_idx[:, None] >= kv_idx[None, :], 0.0, -1.0e9)
        updated = tl.maximum(max_score, tl.max(scores, axis=1))
        probs = tl.exp(scores - updated[:, None])
        normalizer = normalizer * tl.exp(max_score - updated) + tl.sum(probs, axis=1)
        v = tl.load(
            v_ptr + offset + kv_idx[:, None] * D + feat[None, :], mask=kv_idx[:, None] < n_ctx, other=0.0
        )
        output += tl.dot(probs.to(tl.float16), v)
        max_score = updated
    output = output / normalizer[:, None]
    tl.store(out_ptr + offset + q_idx[:, None] * D + feat[None, :], output.to(tl.float16), mask=q_mask)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, Q, K, V):
        batch, heads, n_ctx, dim = Q.shape
        out = torch.empty_like(Q)
        grid = (triton.cdiv(n_ctx, 128), batch * heads)
        causal_attn_kernel[grid](
            Q, K, V, out, n_ctx, dim**-0.5, D=dim, BLOCK_Q=128, BLOCK_KV=64, num_warps=8, num_stages=2
        )
        return out
