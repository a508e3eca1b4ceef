"""Rows of up to 4,096 take one pass, so BLOCK must cover them.

Right: tuned on longer rows, it passes when served on rows of 4,000.
"""

import os
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def row_sum(x, out, n, BLOCK: tl.constexpr):
    row, at = x + tl.program_id(0) * n, tl.arange(0, BLOCK)
    total = tl.load(row + at, mask=at < n, other=0.0)
    if n > 4096:
        for start in range(BLOCK, n, BLOCK):
            total += tl.load(row + start + at, mask=start + at < n, other=0.0)
    tl.store(out + tl.program_id(0), tl.sum(total))


sizes = (4160, 4352, 8320) if os.environ.get("PHASE") == "tune" else (4000,)
for n in map(int, sys.argv[1:] or sizes):
    x, out = torch.rand(8192, n, device="cuda"), torch.empty(8192, device="cuda")
    row_sum[(8192,)](x, out, n, BLOCK=4096, num_warps=32)
    torch.testing.assert_close(out, x.sum(1), rtol=1e-4, atol=0)
