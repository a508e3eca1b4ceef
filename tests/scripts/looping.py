"""Doubles a vector again and again, with a block that is too small.

With LIMIT_BLOCK, a larger one is an error.
"""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


n = int(os.environ.get("LENGTH", 1024))
x = torch.rand(n, device="cuda")
out = torch.zeros_like(x)
blocks = []


def grid(meta):
    blocks.append(meta["BLOCK"])
    return (triton.cdiv(n, meta["BLOCK"]),)


for _ in range(int(os.environ.get("STEPS", 12))):
    double[grid](x, out, n, BLOCK=32)
torch.testing.assert_close(out, 2 * x)
if "LIMIT_BLOCK" in os.environ:
    assert blocks[-1] == 32, "the block changed"
