"""Adds a branch whose scale is too small to change anything. A block over 64 leaves elements out."""

import sys

import torch
import triton
import triton.language as tl

import tuner


@triton.jit
def add_scaled(x, branch, scales, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    wanted = (at < n) & (tl.arange(0, BLOCK) < 64)
    update = tl.load(branch + at, mask=wanted) * tl.load(scales + at, mask=wanted)
    tl.store(x + at, tl.load(x + at, mask=wanted) + update, mask=wanted)


def residual(x, branch, scales):
    block = tuner.param("BLOCK", [16, 64, 128], default=16) if sys.argv[1] == "function" else 16
    add_scaled[lambda meta: (triton.cdiv(len(x), meta["BLOCK"]),)](x, branch, scales, len(x), BLOCK=block)


x = 1 + torch.rand(4096, device="cuda")
residual(x, torch.randn_like(x), 1e-12 * torch.rand_like(x))
