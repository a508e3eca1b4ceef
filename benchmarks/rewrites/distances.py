"""Squared distances between two sets of points, with one program for each pair."""

import torch
import triton
import triton.language as tl


@triton.jit
def distances(a, b, out, N, D, BLOCK: tl.constexpr):
    first, second, total = tl.program_id(0), tl.program_id(1), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, D, BLOCK):
        at = start + tl.arange(0, BLOCK)
        gap = tl.load(a + first * D + at, mask=at < D, other=0)
        gap -= tl.load(b + second * D + at, mask=at < D, other=0)
        total += gap * gap
    tl.store(out + first * N + second, tl.sum(total))


def between(a, b):
    (M, D), N = a.shape, len(b)
    out = a.new_empty(M, N)
    distances[(M, N)](a, b, out, N, D, BLOCK=64, num_warps=1)
    return out


a, b = torch.randn(2048, 96, device="cuda"), torch.randn(1536, 96, device="cuda")
torch.testing.assert_close(between(a, b), torch.cdist(a, b) ** 2, atol=1e-2, rtol=1e-3)
