"""Scales each row by its sum of squares, with a launch that depends on a field, a constant and a helper."""

import sys

import torch
import triton
import triton.language as tl

EPSILON = tl.constexpr(1e-6)


@triton.jit
def square(value):
    return value * value


@triton.jit
def scale_rows(x, weight, y, N, BLOCK: tl.constexpr):
    row, total = tl.program_id(0) * N, 0.0
    for column in range(N):
        total += square(tl.load(x + row + column))
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        scaled = tl.load(x + row + at, mask=at < N) * tl.load(weight + at, mask=at < N)
        tl.store(y + row + at, scaled * tl.rsqrt(total + EPSILON), mask=at < N)


class Layer:
    def __init__(self, width):
        self.weight = torch.randn(width, device="cuda")

    def __call__(self, x):
        M, N = x.shape
        y = torch.empty_like(x)
        grid = (M,)
        scale_rows[grid](x, self.weight, y, N, BLOCK=64)
        return y


x = torch.randn(*map(int, sys.argv[1:] or (4096, 1024)), device="cuda")
layer = Layer(x.shape[1])
torch.testing.assert_close(layer(x), x * layer.weight / x.norm(dim=1, keepdim=True), atol=1e-4, rtol=1e-3)
