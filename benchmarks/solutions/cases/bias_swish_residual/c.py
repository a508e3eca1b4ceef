"""Model-written. Replaces Swish and the clamped addition with a kernel each, and leaves the bias to torch."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def swish_kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    x = tl.load(x_ptr + i, mask=i < n, other=0.0)
    tl.store(y_ptr + i, x / (1.0 + tl.exp(-x)), mask=i < n)


@triton.jit
def add_clamp_kernel(a_ptr, b_ptr, y_ptr, lo, hi, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    s = tl.load(a_ptr + i, mask=i < n, other=0.0) + tl.load(b_ptr + i, mask=i < n, other=0.0)
    tl.store(y_ptr + i, tl.where(s < lo, lo, tl.where(s > hi, hi, s)), mask=i < n)


def swish(x):
    y = torch.empty_like(x)
    swish_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, x.numel(), BLOCK=1024)
    return y


def add_clamp(a, b, lo, hi):
    y = torch.empty_like(a)
    add_clamp_kernel[(triton.cdiv(a.numel(), 1024),)](a, b, y, lo, hi, a.numel(), BLOCK=1024)
    return y


class ModelNew(nn.Module):
    def __init__(self, channels, limit):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))
        self.limit = limit

    def forward(self, x, residual):
        return add_clamp(swish((x + self.bias).contiguous()), residual.contiguous(), -self.limit, self.limit)
