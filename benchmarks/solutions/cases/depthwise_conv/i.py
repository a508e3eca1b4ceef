"""Model-written. Gathers each output's window as a row of a matrix and reduces it against the filter."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def gather_conv(
    inp, filt, bias, out, numel, channels, height, width, ksize, TAPS: tl.constexpr, BLOCK: tl.constexpr
):
    o = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tap = tl.arange(0, TAPS)[None, :]
    ch = o // (height * width) % channels
    dy = tap // ksize - ksize // 2
    dx = tap % ksize - ksize // 2
    yy = (o // width % height)[:, None] + dy
    xx = (o % width)[:, None] + dx
    used = (o < numel)[:, None] & (tap < ksize * ksize)
    window = tl.load(
        inp + o[:, None] + dy * width + dx,
        mask=used & (yy >= 0) & (yy < height) & (xx >= 0) & (xx < width),
        other=0.0,
    )
    weights = tl.load(filt + ch[:, None] * ksize * ksize + tap, mask=used, other=0.0)
    total = tl.sum(window * weights, axis=1) + tl.load(bias + ch)
    tl.store(out + o, tl.where(total > 0, total, 0.0), mask=o < numel)


class ModelNew(nn.Module):
    def __init__(self, channels: int, kernel_size: int):
        super().__init__()
        self.kernel_size = kernel_size
        self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)

    def forward(self, x):
        x = x.contiguous()
        out = torch.empty_like(x)
        taps = triton.next_power_of_2(self.kernel_size**2)
        gather_conv[(triton.cdiv(x.numel(), 128),)](
            x,
            self.conv.weight,
            self.conv.bias,
            out,
            x.numel(),
            *x.shape[1:],
            self.kernel_size,
            TAPS=taps,
            BLOCK=128,
        )
        return out
