"""Kernels that work on two-dimensional tiles."""

import torch
import triton
import triton.language as tl


@triton.jit
def flip(x, y, n, SIDE: tl.constexpr):
    rows, columns = tl.program_id(0) * SIDE + tl.arange(0, SIDE), tl.program_id(1) * SIDE + tl.arange(0, SIDE)
    tile = tl.load(x + rows[:, None] * n + columns[None, :])
    tl.store(y + columns[:, None] * n + rows[None, :], tl.trans(tile))


@triton.jit
def block_pointers(x, y, n, SIDE: tl.constexpr):
    start = (tl.program_id(0) * SIDE, 0)
    source = tl.make_block_ptr(x, (n, n), (n, 1), start, (SIDE, SIDE), (1, 0))
    total = tl.zeros((SIDE,), tl.float32)
    for _ in range(0, n, SIDE):
        total += tl.sum(tl.load(source, boundary_check=(0, 1)), 1)
        source = tl.advance(source, (0, SIDE))
    tl.store(y + tl.program_id(0) * SIDE + tl.arange(0, SIDE), total)


@triton.jit
def gather(x, y, places, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, tl.load(x + tl.load(places + at)))


@triton.jit
def scaled(a, a_scales, b, b_scales, out, SIDE: tl.constexpr):
    at = tl.arange(0, SIDE)
    tile, groups = (
        at[:, None] * SIDE + at[None, :],
        at[:, None] * (SIDE // 32) + tl.arange(0, SIDE // 32)[None, :],
    )
    left, right = tl.load(a + tile), tl.load(b + tile)
    product = tl.dot_scaled(
        left, tl.load(a_scales + groups), "e5m2", right, tl.load(b_scales + groups), "e5m2"
    )
    tl.store(out + tile, product)


n = 1024
x, y = torch.randn(2, n, n, device="cuda")
flip[lambda meta: (n // meta["SIDE"], n // meta["SIDE"])](x, y, n, SIDE=64)
block_pointers[(n // 64,)](x, y, n, 64)
gather[(16,)](x, y, torch.arange(16 * 128, device="cuda") * 64, 128)
a, b = torch.zeros(2, 128, 128, device="cuda", dtype=torch.uint8)
a_scales, b_scales = torch.full((2, 128, 4), 127, device="cuda", dtype=torch.uint8)
scaled[(1,)](a, a_scales, b, b_scales, y, 128)
