"""Model-written. Flash attention that skips blocks above the diagonal."""

import math

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def attend(
    acc,
    denom,
    peak,
    q,
    K,
    V,
    rows,
    lo,
    hi,
    S,
    scale,
    D: tl.constexpr,
    BN: tl.constexpr,
    DIAGONAL: tl.constexpr,
):
    d = tl.arange(0, D)
    for start in range(lo, hi, BN):
        cols = start + tl.arange(0, BN)
        k = tl.load(K + cols[None, :] * D + d[:, None], mask=cols[None, :] < S, other=0.0)
        scores = tl.dot(q, k) * scale
        if DIAGONAL:
            scores = tl.where(rows[:, None] >= cols[None, :], scores, -1e30)
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        p = tl.exp2(scores - new_peak[:, None])
        fade = tl.exp2(peak - new_peak)
        denom = denom * fade + tl.sum(p, 1)
        v = tl.load(V + cols[:, None] * D + d[None, :], mask=cols[:, None] < S, other=0.0)
        acc = tl.dot(p.to(tl.float16), v, acc * fade[:, None])
        peak = new_peak
    return acc, denom, peak


@triton.autotune(
    configs=[
        triton.Config({"BM": 128, "BN": 64}, num_warps=8, num_stages=3),
        triton.Config({"BM": 64, "BN": 64}, num_warps=4, num_stages=3),
    ],
    key=["S", "D"],
)
@triton.jit
def flash_causal(Q, K, V, Out, S, scale, D: tl.constexpr, BM: tl.constexpr, BN: tl.constexpr):
    head = tl.program_id(1) * S * D
    first = tl.program_id(0) * BM
    rows = first + tl.arange(0, BM)
    tile = head + rows[:, None] * D + tl.arange(0, D)[None, :]
    q = tl.load(Q + tile, mask=rows[:, None] < S, other=0.0)
    acc = tl.zeros((BM, D), tl.float32)
    denom = tl.zeros((BM,), tl.float32)
    peak = tl.full((BM,), -1e30, tl.float32)
    acc, denom, peak = attend(acc, denom, peak, q, K + head, V + head, rows, 0, first, S, scale, D, BN, False)
    acc, denom, peak = attend(
        acc, denom, peak, q, K + head, V + head, rows, first, first + BM, S, scale, D, BN, True
    )
    tl.store(Out + tile, (acc / denom[:, None]).to(tl.float16), mask=rows[:, None] < S)


class ModelNew(nn.Module):
    def forward(self, Q, K, V):
        Q, K, V = Q.contiguous(), K.contiguous(), V.contiguous()
        B, H, S, D = Q.shape
        out = torch.empty_like(Q)
        flash_causal[lambda m: (triton.cdiv(S, m["BM"]), B * H)](
            Q, K, V, out, S, math.log2(math.e) / math.sqrt(D), D
        )
        return out
