"""Host functions that take the number of a step. The arguments are one's name, and the steps to make."""

import math
import sys

import torch
import triton
import triton.language as tl

import tuner


@triton.jit
def partial_sums(x, sums, n, scale, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + at, mask=at < n, other=0.0)) * scale)


@triton.jit
def repeat(x, rounds):
    for _ in range(rounds.to(tl.int32)):
        tl.store(x, tl.load(x))


@triton.jit
def decay(x, n, step, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < n) / (1.0 + step), mask=at < n)


def correction(count):
    return math.sqrt(1 - 0.9**count)


def as_scale(x, step):
    BLOCK = 16
    sums = torch.empty(triton.cdiv(len(x), BLOCK), device=x.device)
    scale = 1 / correction(step)
    partial_sums[(len(sums),)](x, sums, len(x), scale, BLOCK=BLOCK)
    return sums.sum() / step


def as_integer(x, step):
    block = tuner.param("BLOCK", [16, 128], default=16)
    assert step > 0
    sums = torch.empty(triton.cdiv(len(x), block), device=x.device)
    partial_sums[(len(sums),)](x, sums, len(x), scale=step, BLOCK=block)
    return sums.sum()


def as_length(x, step):
    block = tuner.param("BLOCK", [16, 128], default=16)
    sums = torch.empty(triton.cdiv(len(x), block), device=x.device)
    partial_sums[(len(sums),)](x, sums, len(x) - step // 1000, 1.0, BLOCK=block)
    return sums.sum()


def in_rare_branch(x, step):
    block = tuner.param("BLOCK", [16, 128], default=16)
    is_due = step % 1000 == 0
    if is_due:
        x = x[:100]
    sums = torch.empty(triton.cdiv(len(x), block), device=x.device)
    partial_sums[(len(sums),)](x, sums, len(x), 1.0, BLOCK=block)
    return sums.sum()


def to_kernel(x, step):
    decay[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, len(x), step, BLOCK=16)


def as_float_bound(x, step):
    repeat[(1,)](x, step / 2, num_warps=tuner.param("WARPS", [1, 2], default=1))


x = torch.rand(2048, device="cuda")
for step in map(int, sys.argv[2:]):
    globals()[sys.argv[1]](x, step)
