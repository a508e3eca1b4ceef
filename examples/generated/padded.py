"""Wrong on purpose: it takes the mean over the padded block, and not over the row."""

import torch
import triton
import triton.language as tl


@triton.jit
def rms_norm_kernel(x, y, width, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    row = tl.load(x + at, column < width, other=0.0)
    scale = tl.rsqrt(tl.sum(row * row) / BLOCK + 1e-6)
    tl.store(y + at, row * scale, column < width)


class ModelNew(torch.nn.Module):
    def forward(self, x):
        rows, width = x.shape
        y = torch.empty_like(x)
        rms_norm_kernel[(rows,)](x, y, width, BLOCK=triton.next_power_of_2(width), num_warps=8)
        return y
