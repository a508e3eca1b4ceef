"""Doubles a vector twice with a host function that asks for its block size. Usage: LENGTH."""

import sys

import torch
import triton
import triton.language as tl

import tuner


@triton.jit
def kernel(y, x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


def double(x):
    block = tuner.param("BLOCK", [32, 256], default=32)
    y = torch.empty_like(x)
    kernel[(triton.cdiv(len(x), block),)](y, x, len(x), block)
    return y


x = torch.rand(int(sys.argv[1]), device="cuda")
for _ in range(2):
    torch.testing.assert_close(double(x), 2 * x)
