"""Kernels that are called at many sizes. The first argument names one, and the others are its lengths."""

import random
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def masked(x, y, n, seed, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < n) + (seed & 1), mask=at < n)


@triton.jit
def unmasked(x, y, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at) + 1)


@triton.jit
def partial_sums(x, partial, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(partial + tl.program_id(0), tl.sum(tl.load(x + at, mask=at < n, other=0.0)))


@triton.jit
def by_rows(x, y, width, BLOCK: tl.constexpr):
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = tl.program_id(0) * width + column
    tl.store(y + at, tl.load(x + at, mask=column < width) + 1, mask=column < width)


@triton.jit
def one_block(x, y, n, BLOCK: tl.constexpr):
    at = tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + at, mask=at < n) + 1, mask=at < n)


def fitted(x):
    y = torch.empty_like(x)
    if len(x) <= 1024:
        block = triton.next_power_of_2(len(x))
        one_block[(1,)](x, y, len(x), BLOCK=block)
        return y
    block = 1024
    masked[(triton.cdiv(len(x), block),)](x, y, len(x), 1, BLOCK=block)
    return y


def total(x):
    block = 32
    if len(x) < 100:
        block = 16
    partial = x.new_empty(triton.cdiv(len(x), block))
    partial_sums[(len(partial),)](x, partial, len(x), BLOCK=block)
    return partial.sum()


for shape in sys.argv[2:]:
    x = torch.rand(*map(int, shape.split("x")), device="cuda")
    y, n, seed = torch.zeros_like(x), x.shape[-1], 2 * random.SystemRandom().randrange(1, 2**20) + 1
    match sys.argv[1]:
        case "seeded":
            masked[lambda meta, n=n: (triton.cdiv(n, meta["BLOCK"]),)](x, y, n, seed, BLOCK=32)
        case "host_grid":
            masked[(triton.cdiv(n, 32),)](x, y, n, 3, BLOCK=32)
        case "unmasked":
            unmasked[lambda meta, n=n: (n // meta["BLOCK"],)](x, y, BLOCK=32)
        case "rows":
            by_rows[(len(x), triton.cdiv(n, 32))](x, y, n, BLOCK=32)
        case "fitted":
            y = fitted(x)
        case "host_buffer":
            torch.testing.assert_close(total(x), x.sum())
            continue
    torch.testing.assert_close(y, x + 1)
