"""Reads each row twice, a few values at a time."""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm_kernel(x, y, width, BLOCK: tl.constexpr):
    first = tl.program_id(0) * width
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(x + first + column, column < width, other=0.0)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares) / width + 1e-6)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(x + first + column, column < width)
        tl.store(y + first + column, values * scale, column < width)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        rows, width = x.shape
        y = torch.empty_like(x)
        rms_norm_kernel[(rows,)](x, y, width, BLOCK=32)
        return y
