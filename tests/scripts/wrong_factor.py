"""Doubles a vector. Any BLOCK gives the right result, and any other FACTOR gives a wrong one."""

import torch
import triton
import triton.language as tl


@triton.jit
def scale(y, x, n, BLOCK: tl.constexpr, FACTOR: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, FACTOR * tl.load(x + at, mask=at < n), mask=at < n)


n = 1000
x = torch.rand(n, device="cuda")
scale[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](torch.empty_like(x), x, n, BLOCK=128, FACTOR=2)
