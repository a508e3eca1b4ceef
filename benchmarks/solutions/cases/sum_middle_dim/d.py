"""Model-written. Accumulates coalesced two-dimensional tiles, with an autotuned tile shape."""

import math

import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"BLOCK_R": 32, "BLOCK_C": 64}, num_warps=4),
        triton.Config({"BLOCK_R": 32, "BLOCK_C": 128}, num_warps=8),
        triton.Config({"BLOCK_R": 128, "BLOCK_C": 32}, num_warps=4),
        triton.Config({"BLOCK_R": 8, "BLOCK_C": 256}, num_warps=4),
    ],
    key=["R", "C"],
)
@triton.jit
def reduce_mid(X, OUT, R, C, BLOCK_R: tl.constexpr, BLOCK_C: tl.constexpr):
    outer = tl.program_id(1)
    c = tl.program_id(0) * BLOCK_C + tl.arange(0, BLOCK_C)
    X += outer * R * C
    acc = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
    for r0 in range(0, R, BLOCK_R):
        r = r0 + tl.arange(0, BLOCK_R)
        acc += tl.load(X + r[:, None] * C + c[None, :], mask=(r[:, None] < R) & (c[None, :] < C), other=0.0)
    tl.store(OUT + outer * C + c, tl.sum(acc, 0), mask=c < C)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        shape = list(x.shape)
        outer, R, C = math.prod(shape[: self.dim]), shape[self.dim], math.prod(shape[self.dim + 1 :])
        shape[self.dim] = 1
        out = x.new_empty(shape)
        reduce_mid[lambda m: (triton.cdiv(C, m["BLOCK_C"]), outer)](x.contiguous(), out, R, C)
        return out
