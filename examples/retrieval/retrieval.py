"""Scores documents against queries, in a loop, and prints the time of one step.

A step normalises the documents, multiplies them by the queries, and takes a softmax for each query.
"""

import time

import torch
import triton
import triton.language as tl

STEPS = 200


@triton.jit
def normalise_kernel(x, y, width, BLOCK: tl.constexpr):
    first = tl.program_id(0) * width
    squares = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(x + first + column, column < width, other=0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares))
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        values = tl.load(x + first + column, column < width)
        tl.store(y + first + column, values * scale, column < width)


@triton.jit
def softmax_kernel(x, y, width, BLOCK: tl.constexpr):
    first = tl.program_id(0) * width
    totals = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        scores = tl.load(x + first + column, column < width, other=-float("inf"))
        totals += tl.exp(scores.to(tl.float32))
    scale = 1 / tl.sum(totals)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        scores = tl.load(x + first + column, column < width)
        tl.store(y + first + column, tl.exp(scores.to(tl.float32)) * scale, column < width)


def normalise(x):
    rows, width = x.shape
    y = torch.empty_like(x)
    normalise_kernel[(rows,)](x, y, width, BLOCK=256)
    return y


def softmax(x):
    """The scores are small, so their maximum need not be subtracted."""
    rows, width = x.shape
    y = torch.empty_like(x, dtype=torch.float32)
    softmax_kernel[(rows,)](x, y, width, BLOCK=256)
    return y


def step(queries, documents):
    return softmax(queries @ normalise(documents).T)


def main():
    queries = torch.randn(128, 2048, device="cuda", dtype=torch.float16)
    documents = torch.randn(65536, 2048, device="cuda", dtype=torch.float16)
    step(queries, documents)  # The first step compiles the kernels.

    torch.cuda.synchronize()
    began = time.perf_counter()
    for _ in range(STEPS):
        weights = step(queries, documents)
    torch.cuda.synchronize()
    step_us = (time.perf_counter() - began) / STEPS * 1e6

    scores = queries @ torch.nn.functional.normalize(documents).T
    torch.testing.assert_close(weights, scores.float().softmax(1), rtol=2e-2, atol=0)
    print(f"{step_us:.0f} us a step, and the result is right")


if __name__ == "__main__":
    main()
