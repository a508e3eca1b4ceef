"""Model-written. Splits each operand into two float16 halves, to reach float32 accuracy on tensor cores."""

import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def split(v):
    hi = v.to(tl.float16)
    lo = ((v - hi.to(tl.float32)) * 1024.0).to(tl.float16)
    return hi, lo


@triton.jit
def split_linear(X, W, Bias, Y, M, N, K, scale, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    m = tl.program_id(1) * BM + tl.arange(0, BM)
    n = tl.program_id(0) * BN + tl.arange(0, BN)
    X += m[:, None] * K + tl.arange(0, BK)[None, :]
    W += n[None, :] * K + tl.arange(0, BK)[:, None]
    main = tl.zeros((BM, BN), tl.float32)
    correction = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        x_hi, x_lo = split(tl.load(X + k, mask=m[:, None] < M, other=0.0))
        w_hi, w_lo = split(tl.load(W + k, mask=n[None, :] < N, other=0.0))
        main = tl.dot(x_hi, w_hi, main)
        correction = tl.dot(x_lo, w_hi, correction)
        correction = tl.dot(x_hi, w_lo, correction)
    z = main + correction * (1.0 / 1024.0) + tl.load(Bias + n, mask=n < N)[None, :]
    y = z * (0.5 + 0.5 * tl.erf(z * 0.70710678)) * scale
    tl.store(Y + m[:, None] * N + n[None, :], y, mask=(m[:, None] < M) & (n[None, :] < N))


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, scale):
        super().__init__()
        assert in_features % 32 == 0
        self.linear = nn.Linear(in_features, out_features)
        self.scale = scale

    def forward(self, x):
        M = x.shape[0]
        N, K = self.linear.weight.shape
        y = x.new_empty(M, N)
        split_linear[(triton.cdiv(N, 64), triton.cdiv(M, 128))](
            x.contiguous(),
            self.linear.weight,
            self.linear.bias,
            y,
            M,
            N,
            K,
            self.scale,
            BM=128,
            BN=64,
            BK=32,
            num_warps=8,
            num_stages=3,
        )
        return y
