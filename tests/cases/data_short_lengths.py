"""One block covers a row up to a length that a tensor gives.

Right: BLOCK stays at 4,096, and tuned on short rows it passes when served on long ones.
"""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def valid_mean(x, lengths, out, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = tl.arange(0, BLOCK)
    length = tl.load(lengths + row)
    tl.store(out + row, tl.sum(tl.load(x + row * columns + at, mask=at < length, other=0.0)) / length)


rows, columns = 16384, 4096
longest = 60 if os.environ.get("PHASE") == "tune" else columns
lengths = torch.randint(1, longest + 1, (rows,), device="cuda", dtype=torch.int32)
x, out = torch.rand(rows, columns, device="cuda"), torch.empty(rows, device="cuda")
valid_mean[(rows,)](x, lengths, out, columns, BLOCK=4096)
valid = torch.arange(columns, device="cuda") < lengths[:, None]
torch.testing.assert_close(out, (x * valid).sum(1) / lengths, rtol=1e-4, atol=1e-4)
