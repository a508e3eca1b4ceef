"""A softmax in three passes over each row."""

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x, y, N, BLOCK: tl.constexpr):
    row, peak, total = tl.program_id(0) * N, -float("inf"), 0.0
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        peak = tl.maximum(peak, tl.max(tl.load(x + row + at, mask=at < N, other=-float("inf"))))
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.sum(tl.exp(tl.load(x + row + at, mask=at < N, other=-float("inf")) - peak))
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        tl.store(y + row + at, tl.exp(tl.load(x + row + at, mask=at < N) - peak) / total, mask=at < N)


def normalise(x):
    M, N = x.shape
    y = torch.empty_like(x)
    softmax[(M,)](x, y, N, BLOCK=64)
    return y


x = torch.randn(4096, 8192, device="cuda")
torch.testing.assert_close(normalise(x), x.softmax(1))
