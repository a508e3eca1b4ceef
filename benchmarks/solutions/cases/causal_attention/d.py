"""Model-written. Flash attention whose key loop ends at the query block."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def _fwd(Q, K, V, Y, L, qk_scale, DIM: tl.constexpr, BLK: tl.constexpr):
    blk = tl.program_id(0)
    tile = tl.program_id(1) * L * DIM + tl.arange(0, BLK)[:, None] * DIM + tl.arange(0, DIM)[None, :]
    pos = tl.arange(0, BLK)
    q = tl.load(Q + tile + blk * BLK * DIM, mask=(blk * BLK + pos < L)[:, None], other=0.0)
    m = tl.full([BLK], -float("inf"), tl.float32)
    z = tl.zeros([BLK], tl.float32)
    y = tl.zeros([BLK, DIM], tl.float32)
    for b in range(blk + 1):
        valid = b * BLK + pos < L
        k = tl.load(K + tile + b * BLK * DIM, mask=valid[:, None], other=0.0)
        v = tl.load(V + tile + b * BLK * DIM, mask=valid[:, None], other=0.0)
        qk = tl.where(valid[None, :], tl.dot(q, k.T) * qk_scale, -float("inf"))
        m2 = tl.maximum(m, tl.max(qk, 1))
        a = tl.exp2(m - m2)
        p = tl.exp2(qk - m2[:, None])
        z = a * z + tl.sum(p, 1)
        y = tl.dot(p.to(tl.float16), v, y * a[:, None])
        m = m2
    tl.store(Y + tile + blk * BLK * DIM, (y / z[:, None]).to(tl.float16), mask=(blk * BLK + pos < L)[:, None])


class ModelNew(nn.Module):
    def forward(self, Q, K, V):
        B, H, L, D = Q.shape
        Y = torch.empty_like(Q)
        _fwd[(triton.cdiv(L, 64), B * H)](
            Q, K, V, Y, L, 1.44269504 / D**0.5, DIM=D, BLK=64, num_warps=4, num_stages=3
        )
        return Y
