"""A small library of Triton kernels, as a project that runs `tuner check` on its tests might have."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale_kernel(x, y, factor, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    values = tl.load(x + offsets, mask=inside)
    tl.store(y + offsets, values * factor, mask=inside)


@triton.jit
def softmax_kernel(x, y, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    offsets = tl.program_id(0) * columns + column
    scores = tl.load(x + offsets, mask=column < columns, other=-float("inf"))
    weights = tl.exp(scores - tl.max(scores, 0))
    tl.store(y + offsets, weights / tl.sum(weights, 0), mask=column < columns)


def scale(x, factor):
    y = torch.empty_like(x)
    scale_kernel[(triton.cdiv(x.numel(), 1024),)](x, y, factor, x.numel(), BLOCK=1024)
    return y


def softmax(x):
    rows, columns = x.shape
    y = torch.empty_like(x)
    softmax_kernel[(rows,)](x, y, columns, BLOCK=triton.next_power_of_2(columns), num_warps=8)
    return y
