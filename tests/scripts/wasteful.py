"""Faults that `poor.py` lacks."""

import torch
import triton
import triton.language as tl


@triton.jit
def ordered(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(y + at, tl.load(x + at))


@triton.jit
def divides(x, y, a, b, c, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at)
    tl.store(y + at, value // a + value % b + (value + 1) // c + (value + 2) % a + (value + 3) // b)


@triton.jit
def twice(x, y, width, BLOCK: tl.constexpr):
    row, total = x + tl.program_id(0) * width + tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        total += tl.load(row + start)
    mean, total = tl.sum(total) / width, tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        total += tl.abs(tl.load(row + start) - mean)
    tl.store(y + tl.program_id(0), tl.sum(total))


x, y = torch.randn(1 << 27, device="cuda"), torch.zeros(1 << 27, device="cuda")
ordered[132,](x, y, BLOCK=8192)
divides[1 << 14,](x.view(torch.int32), y.view(torch.int16), 3, 5, 7, BLOCK=1024)
twice[1024,](x, y, 1 << 17, BLOCK=1024)
