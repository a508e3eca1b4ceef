"""Kernels that take their length as a constant. The first argument names one, and the others are lengths."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def masked(x, y, N: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < N) + 1, mask=at < N)


@triton.jit
def short_cut(x, y, N: tl.constexpr, BLOCK: tl.constexpr):
    """With a block over 32, this is wrong at a few lengths that only the constant's test shows."""
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if N % 96 == 0:
        tl.store(y + at, tl.load(x + at) + 1)
    else:
        tl.store(y + at, tl.load(x + at, mask=at < N) + 1, mask=at < N)


@triton.jit
def whole_rows(x, y, N: tl.constexpr):
    at = tl.arange(0, N)
    tl.store(y + at, tl.load(x + at) + 1)


def grid(meta):
    return (triton.cdiv(meta["N"], meta["BLOCK"]),)


for n in map(int, sys.argv[2:]):
    x = torch.rand(n, device="cuda")
    y = torch.zeros_like(x)
    match sys.argv[1]:
        case "masked":
            masked[grid](x, y, n, BLOCK=32)
        case "short_cut":
            short_cut[grid](x, y, n, BLOCK=32)
        case "whole_rows":
            whole_rows[(1,)](x, y, n)
    torch.testing.assert_close(y, x + 1)
