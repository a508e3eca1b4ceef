"""A product with two flags: A switches warp specialisation, and B changes the answer."""

import torch
import triton
import triton.language as tl


@triton.jit
def product(x, y, out, A: tl.constexpr, B: tl.constexpr):
    tile, total = tl.arange(0, 64)[:, None] * 64 + tl.arange(0, 64), tl.zeros((64, 64), tl.float32)
    for step in tl.range(0, 8, warp_specialize=A):
        total = tl.dot(tl.load(x + step * 4096 + tile), tl.load(y + step * 4096 + tile), total)
    tl.store(out + tile, -total if B else total)


x, y = torch.randn(2, 8, 64, 64, device="cuda").half()
product[(1,)](x, y, torch.empty(64, 64, device="cuda"), A=False, B=False)
