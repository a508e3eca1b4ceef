"""Model-written. A three-dimensional grid over output pixels, channels and samples."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def _max_pool(
    inp,
    out,
    stride_c,
    stride_h,
    height,
    width,
    out_height,
    out_width,
    KERNEL: tl.constexpr,
    STRIDE: tl.constexpr,
    PADDING: tl.constexpr,
    PIXELS: tl.constexpr,
):
    pixel = tl.program_id(0) * PIXELS + tl.arange(0, PIXELS)
    channel = tl.program_id(1)
    sample = tl.program_id(2)
    area = out_height * out_width
    y0 = pixel // out_width * STRIDE - PADDING
    x0 = pixel % out_width * STRIDE - PADDING
    inp += channel * stride_c
    value = tl.full((PIXELS,), -3.0e38, dtype=tl.float32)
    for ky in range(KERNEL):
        row_ok = (y0 + ky >= 0) & (y0 + ky < height)
        for kx in range(KERNEL):
            ok = row_ok & (x0 + kx >= 0) & (x0 + kx < width)
            value = tl.maximum(value, tl.load(inp + (y0 + ky) * stride_h + x0 + kx, mask=ok, other=-3.0e38))
    tl.store(out + (sample * tl.num_programs(1) + channel) * area + pixel, value, mask=pixel < area)


class ModelNew(nn.Module):
    def __init__(self, kernel_size: int, stride: int, padding: int):
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding

    def forward(self, x):
        batch, channels, height, width = x.shape
        oh = (height + 2 * self.padding - self.kernel_size) // self.stride + 1
        ow = (width + 2 * self.padding - self.kernel_size) // self.stride + 1
        out = torch.empty(batch, channels, oh, ow, dtype=x.dtype, device=x.device)
        _max_pool[(triton.cdiv(oh * ow, 256), channels, batch)](
            x,
            out,
            x.stride(1),
            x.stride(2),
            height,
            width,
            oh,
            ow,
            self.kernel_size,
            self.stride,
            self.padding,
            PIXELS=256,
        )
        return out
