"""Group normalisation and SiLU of images whose channels come first. Usage: group_norm.py [PIXELS]"""

import sys

import torch
import triton
import triton.language as tl

BATCH = 8
GROUPS = 32
GROUP_CHANNELS = 8


@triton.jit
def group_norm_kernel(
    x_ptr,
    weight_ptr,
    bias_ptr,
    out_ptr,
    pixels,
    epsilon,
    GROUP_CHANNELS: tl.constexpr,
    BLOCK_C: tl.constexpr,
    BLOCK_P: tl.constexpr,
):
    group = tl.program_id(0)
    first = (tl.program_id(1) * tl.num_programs(0) + group) * GROUP_CHANNELS * pixels
    sums = tl.zeros((BLOCK_C, BLOCK_P), tl.float32)
    squares = tl.zeros((BLOCK_C, BLOCK_P), tl.float32)
    for first_channel in range(0, GROUP_CHANNELS, BLOCK_C):
        channels = first_channel + tl.arange(0, BLOCK_C)[:, None]
        for start in range(0, pixels, BLOCK_P):
            places = start + tl.arange(0, BLOCK_P)[None, :]
            mask = (channels < GROUP_CHANNELS) & (places < pixels)
            x = tl.load(x_ptr + first + channels * pixels + places, mask=mask, other=0.0).to(tl.float32)
            sums += x
            squares += x * x
    count = GROUP_CHANNELS * pixels
    mean = tl.sum(sums) / count
    inverse_deviation = tl.rsqrt(tl.sum(squares) / count - mean * mean + epsilon)
    for first_channel in range(0, GROUP_CHANNELS, BLOCK_C):
        channels = first_channel + tl.arange(0, BLOCK_C)[:, None]
        weight = tl.load(weight_ptr + group * GROUP_CHANNELS + channels, mask=channels < GROUP_CHANNELS)
        bias = tl.load(bias_ptr + group * GROUP_CHANNELS + channels, mask=channels < GROUP_CHANNELS)
        for start in range(0, pixels, BLOCK_P):
            places = start + tl.arange(0, BLOCK_P)[None, :]
            mask = (channels < GROUP_CHANNELS) & (places < pixels)
            offsets = first + channels * pixels + places
            x = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
            normal = (x - mean) * inverse_deviation * weight + bias
            tl.store(out_ptr + offsets, (normal * tl.sigmoid(normal)).to(tl.float16), mask=mask)


def main(pixels: int = 4096) -> None:
    x = torch.randn(BATCH, GROUPS * GROUP_CHANNELS, pixels, device="cuda", dtype=torch.float16)
    weight = torch.randn(GROUPS * GROUP_CHANNELS, device="cuda")
    bias = torch.randn_like(weight)
    out = torch.empty_like(x)
    group_norm_kernel[(GROUPS, BATCH)](
        x, weight, bias, out, pixels, 1e-5, GROUP_CHANNELS, BLOCK_C=4, BLOCK_P=512, num_warps=8
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
