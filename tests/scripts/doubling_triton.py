"""Doubles a vector twice with a Triton kernel, whose grid the host computes. Usage: LENGTH."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def double(y, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


n = int(sys.argv[1])
x = torch.rand(n, device="cuda")
for _ in range(2):
    y = torch.zeros_like(x)
    double[(triton.cdiv(n, 32),)](y, x, n, BLOCK=32)
    torch.testing.assert_close(y, 2 * x)
