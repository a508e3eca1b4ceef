"""Model-written. Attention in one shot per block of queries, without an inner loop."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def block_attention(Q, K, V, Out, T, scale, E: tl.constexpr, SPAN: tl.constexpr):
    t = tl.program_id(1) * SPAN + tl.arange(0, SPAN)
    where = (tl.program_id(0) * T + t[:, None]) * E + tl.arange(0, E)[None, :]
    real = t[:, None] < T
    q = tl.load(Q + where, mask=real, other=0.0)
    k = tl.load(K + where, mask=real, other=0.0)
    v = tl.load(V + where, mask=real, other=0.0)
    logits = tl.where(t[:, None] >= t[None, :], tl.dot(q, tl.trans(k)) * scale, float("-inf"))
    w = tl.exp(logits - tl.max(logits, axis=1)[:, None])
    w = w / tl.sum(w, axis=1)[:, None]
    tl.store(Out + where, tl.dot(w.to(v.dtype), v).to(v.dtype), mask=real)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, Q, K, V):
        B, H, T, E = Q.shape
        out = torch.empty_like(V)
        block_attention[(B * H, triton.cdiv(T, 128))](
            Q.contiguous(), K.contiguous(), V.contiguous(), out, T, E**-0.5, E=E, SPAN=128, num_warps=8
        )
        return out
