"""The sum of each column, with one program for each."""

import torch
import triton
import triton.language as tl


@triton.jit
def column_sum(x, y, M, N, BLOCK: tl.constexpr):
    column, total = tl.program_id(0), tl.zeros((BLOCK,), tl.float32)
    for start in range(0, M, BLOCK):
        rows = start + tl.arange(0, BLOCK)
        total += tl.load(x + rows * N + column, mask=rows < M, other=0)
    tl.store(y + column, tl.sum(total))


def sums(x):
    M, N = x.shape
    y = x.new_empty(N)
    column_sum[(N,)](x, y, M, N, BLOCK=128)
    return y


x = torch.randn(32768, 768, device="cuda")
torch.testing.assert_close(sums(x), x.sum(0), atol=1e-2, rtol=1e-3)
