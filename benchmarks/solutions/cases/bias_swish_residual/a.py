"""Model-written. One program per image row, with a scalar load of the channel's bias."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def row_kernel(X, R, BIAS, OUT, C, H, W, limit, BLOCK_W: tl.constexpr):
    h, c, n = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    w = tl.arange(0, BLOCK_W)
    at = ((n * C + c) * H + h) * W + w
    z = tl.load(X + at, mask=w < W, other=0.0) + tl.load(BIAS + c)
    z = z * tl.sigmoid(z) + tl.load(R + at, mask=w < W, other=0.0)
    tl.store(OUT + at, tl.maximum(tl.minimum(z, limit), -limit), mask=w < W)


class ModelNew(nn.Module):
    def __init__(self, channels, limit):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))
        self.limit = float(limit)

    def forward(self, x, residual):
        N, C, H, W = x.shape
        out = torch.empty(x.shape, device=x.device, dtype=x.dtype)
        row_kernel[(H, C, N)](
            x.contiguous(),
            residual.contiguous(),
            self.bias,
            out,
            C,
            H,
            W,
            self.limit,
            BLOCK_W=triton.next_power_of_2(W),
        )
        return out
