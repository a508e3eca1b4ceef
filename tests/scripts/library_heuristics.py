"""A library ships its defaults as heuristics that ignore their arguments.

Right: BLOCK and num_warps are tuned, and it passes when served.
"""

import torch
import triton
import triton.language as tl


@triton.heuristics({"BLOCK": lambda _: 32, "num_warps": lambda _: 1})
@triton.jit
def double(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


n = 1 << 24
x, out = torch.randn(n, device="cuda"), torch.empty(n, device="cuda")
double[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n)
torch.testing.assert_close(out, 2 * x)
