"""Model-written. Treats each plane as a flat array and adds shifted copies of it."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def shifted_conv(X, Wt, Bias, Y, C, W, AREA, R: tl.constexpr, BLOCK: tl.constexpr):
    nc = tl.program_id(1)
    p = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    X += nc * AREA
    Wt += (nc % C) * R * R
    acc = tl.zeros([BLOCK], tl.float32)
    for t in tl.static_range(R * R):
        q = p + (t // R - R // 2) * W + (t % R - R // 2)
        acc += tl.load(Wt + t) * tl.load(X + q, mask=(q >= 0) & (q < AREA), other=0.0)
    acc += tl.load(Bias + nc % C)
    tl.store(Y + nc * AREA + p, tl.maximum(acc, 0.0), mask=p < AREA)


class ModelNew(nn.Module):
    def __init__(self, channels, kernel_size):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)

    def forward(self, x):
        n, c, h, w = x.shape
        y = torch.empty_like(x)
        shifted_conv[(triton.cdiv(h * w, 1024), n * c)](
            x, self.conv.weight, self.conv.bias, y, c, w, h * w, R=self.conv.weight.shape[-1], BLOCK=1024
        )
        return y
