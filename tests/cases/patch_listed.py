"""There is no mask, and only the listed blocks divide both sizes.

Right: the patched script passes.
"""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": 16}), triton.Config({"BLOCK": 32})], key=["n"])
@triton.jit
def add_one(x, out, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + at, tl.load(x + at) + 1)


for n in (1 << 23, (1 << 22) + 32):
    x, out = torch.rand(n, device="cuda"), torch.zeros(n, device="cuda")
    add_one[lambda meta, n=n: (n // meta["BLOCK"],)](x, out, n)
    torch.testing.assert_close(out, x + 1)
