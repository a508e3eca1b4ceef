"""Model-written. Pads the input with torch, then pools one output row per program without bounds checks."""

import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def pool_row(padded, out, in_h, in_w, out_h, out_w, kernel, stride, BLOCK_W: tl.constexpr):
    row = tl.program_id(0)
    plane = tl.program_id(1)
    col = tl.arange(0, BLOCK_W)
    corner = padded + plane * in_h * in_w + row * stride * in_w + col * stride
    result = tl.zeros([BLOCK_W], dtype=tl.float32) - float("inf")
    for dy in range(kernel):
        for dx in range(kernel):
            result = tl.maximum(result, tl.load(corner + dy * in_w + dx, mask=col < out_w, other=0.0))
    tl.store(out + (plane * out_h + row) * out_w + col, result, mask=col < out_w)


class ModelNew(nn.Module):
    def __init__(self, kernel_size: int, stride: int, padding: int):
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding

    def forward(self, x):
        x = F.pad(x, [self.padding] * 4, value=float("-inf"))
        n, c, h, w = x.shape
        out_h = (h - self.kernel_size) // self.stride + 1
        out_w = (w - self.kernel_size) // self.stride + 1
        out = x.new_empty(n, c, out_h, out_w)
        pool_row[(out_h, n * c)](
            x,
            out,
            h,
            w,
            out_h,
            out_w,
            self.kernel_size,
            self.stride,
            BLOCK_W=triton.next_power_of_2(out_w),
            num_warps=2,
        )
        return out
