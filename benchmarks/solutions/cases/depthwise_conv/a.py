"""Model-written. Depthwise convolution on autotuned square tiles."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"TILE": 16}, num_warps=2),
        triton.Config({"TILE": 32}, num_warps=4),
        triton.Config({"TILE": 32}, num_warps=8),
    ],
    key=["height", "width"],
)
@triton.jit
def depthwise_tile_kernel(
    input_ptr,
    weight_ptr,
    bias_ptr,
    output_ptr,
    channels,
    height,
    width,
    KSIZE: tl.constexpr,
    TILE: tl.constexpr,
):
    xs = tl.program_id(0) * TILE + tl.arange(0, TILE)[None, :]
    ys = tl.program_id(1) * TILE + tl.arange(0, TILE)[:, None]
    image = tl.program_id(2)
    channel = image % channels
    base = image * height * width
    result = tl.zeros((TILE, TILE), dtype=tl.float32)
    for kx in range(KSIZE):
        for ky in range(KSIZE):
            sx = xs + kx - KSIZE // 2
            sy = ys + ky - KSIZE // 2
            in_bounds = (sx >= 0) & (sx < width) & (sy >= 0) & (sy < height)
            pixel = tl.load(input_ptr + base + sy * width + sx, mask=in_bounds, other=0.0)
            result += pixel * tl.load(weight_ptr + channel * KSIZE * KSIZE + kx * KSIZE + ky)
    result = tl.maximum(result + tl.load(bias_ptr + channel), 0.0)
    tl.store(output_ptr + base + ys * width + xs, result, mask=(xs < width) & (ys < height))


class ModelNew(nn.Module):
    def __init__(self, channels: int, kernel_size: int):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)

    def forward(self, x):
        x = x.contiguous()
        batch, channels, height, width = x.shape
        output = torch.empty_like(x)

        def grid(meta):
            return (triton.cdiv(width, meta["TILE"]), triton.cdiv(height, meta["TILE"]), batch * channels)

        depthwise_tile_kernel[grid](
            x, self.conv.weight, self.conv.bias, output, channels, height, width, self.conv.kernel_size[0]
        )
        return output
