"""The host derives `group` from the shapes.

Right: it is never varied, and the patched script passes with another number of heads.
"""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def scale(x, weights, out, tokens, heads, GROUP: tl.constexpr, BLOCK_Q: tl.constexpr):
    row, across = tl.arange(0, BLOCK_Q * GROUP), tl.arange(0, 64)
    token, head = tl.program_id(0) * BLOCK_Q + row // GROUP, tl.program_id(1) * GROUP + row % GROUP
    at, live = (token * heads + head)[:, None] * 64 + across, ((token < tokens) & (head < heads))[:, None]
    tl.store(
        out + at, tl.load(x + at, mask=live) * tl.load(weights + tl.program_id(1) * 64 + across), mask=live
    )


def scale_heads(x, weights):
    group = x.shape[1] // weights.shape[0]
    block_q = 8 // group
    out = torch.zeros_like(x)
    blocks = x.shape[0] // block_q + 3
    scale[(blocks, weights.shape[0])](x, weights, out, x.shape[0], x.shape[1], GROUP=group, BLOCK_Q=block_q)
    return out


shared_heads = 8 if os.environ.get("PHASE") == "tune" else 4
x, weights = (
    torch.randn(8192, 32, 64, device="cuda").half(),
    torch.randn(shared_heads, 64, device="cuda").half(),
)
torch.testing.assert_close(scale_heads(x, weights), x * weights.repeat_interleave(32 // shared_heads, 0))
