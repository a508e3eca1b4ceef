"""One program covers a row, behind a branch on loaded data.

Right: BLOCK stays at 4,096 or more.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def clip_rows(x, norms, out, columns, limit, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    at = tl.arange(0, BLOCK)
    values = tl.load(x + row * columns + at, mask=at < columns)
    norm = tl.load(norms + row)
    if norm > limit:
        values *= limit / norm
    tl.store(out + row * columns + at, values, mask=at < columns)


x = torch.randn(8192, 4000, device="cuda")
norms, out = x.norm(dim=1), torch.empty_like(x)
clip_rows[(len(x),)](x, norms, out, 4000, 63.0, BLOCK=4096)
torch.testing.assert_close(out, x * (63.0 / norms).clamp(max=1)[:, None])
