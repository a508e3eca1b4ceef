"""The host divides by two constants. BLOCK sizes a tile and a buffer, and STRIDE belongs to the problem."""

import torch
import triton
import triton.language as tl


@triton.jit
def sums(x, partial, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(partial + tl.program_id(0), tl.sum(tl.load(x + at)))


@triton.jit
def windows(indices, n, STRIDE: tl.constexpr):
    at = tl.arange(0, 64)
    tl.store(indices + tl.program_id(0) * 64 + at, (tl.program_id(0) * STRIDE + at) % n)


def main(n, block, stride):
    x = torch.randn(n, device="cuda")
    sums[(n // block,)](x, x.new_empty(n // block), block)
    windows[(n // stride,)](x.new_empty((n // stride, 64), dtype=torch.int32), n, stride)


main(2**22, 32, 16)
