"""Finds the scale of each row in a kernel, and leaves the multiplication to PyTorch."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale_kernel(x, scales, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    row = tl.load(x + tl.program_id(0) * width + column, column < width, other=0.0)
    tl.store(scales + tl.program_id(0), tl.rsqrt(tl.sum(row * row) / width + 1e-6))


class ModelNew(torch.nn.Module):
    def forward(self, x):
        rows, width = x.shape
        scales = torch.empty(rows, 1, device=x.device)
        scale_kernel[(rows,)](x, scales, width, BLOCK=triton.next_power_of_2(width))
        return x * scales
