"""Right at every shape and BLOCK.

Right: tuned on a square and patched, it passes on a wide shape.
"""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def add_one(x, out, rows, columns, BLOCK: tl.constexpr):
    first, at = tl.program_id(0) * columns, tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + first + at, tl.load(x + first + at, mask=at < columns) + 1, mask=at < columns)


rows, columns = (4096, 4096) if os.environ.get("PHASE") == "tune" else (16, 50000)
x, out = torch.rand(rows, columns, device="cuda"), torch.zeros(rows, columns, device="cuda")
add_one[(rows, triton.cdiv(columns, 32))](x, out, rows, columns, BLOCK=32)
torch.testing.assert_close(out, x + 1)
