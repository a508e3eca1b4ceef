"""MODE chooses what the kernel does, and 3 also reports overflow.

Right: MODE is frozen, and tuned on finite data it passes when served on data with an infinity.
"""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def unscale(grads, out, overflowed, MODE: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(grads + at).to(tl.float32) * 0.5
    tl.store(out + at, values)
    if MODE == 3:
        tl.atomic_max(overflowed, tl.max((tl.abs(values) > 6e4).to(tl.int32)))


n, serving = 1 << 24, os.environ.get("PHASE") != "tune"
grads, overflowed = (
    torch.randn(n, device="cuda", dtype=torch.float16),
    torch.zeros(1, device="cuda", dtype=torch.int32),
)
if serving:
    grads[12345] = float("inf")
unscale[(n // 1024,)](grads, torch.empty_like(grads), overflowed, MODE=3, BLOCK=1024)
assert overflowed.item() == serving
