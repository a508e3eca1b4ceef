"""A block size that a forward pass hands to its backward pass. Only there does 256 drop elements."""

import torch
import triton
import triton.language as tl

import tuner


@triton.jit
def tripled(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 3 * tl.load(x + at, mask=at < n), mask=at < n)


class Triple(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, block):
        ctx.block, y = block, torch.empty_like(x)
        tripled[(triton.cdiv(len(x), block),)](x, y, len(x), block)
        return y

    @staticmethod
    def backward(ctx, upstream):
        gradient = torch.zeros_like(upstream)
        tripled[(len(upstream) // ctx.block,)](upstream, gradient, len(upstream), ctx.block)
        return gradient, None


def step(x, upstream):
    Triple.apply(x, tuner.param("BLOCK", [128, 256], default=32)).backward(upstream)


step(torch.rand(1152, device="cuda", requires_grad=True), torch.rand(1152, device="cuda"))
