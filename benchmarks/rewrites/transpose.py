"""A transpose that reads along rows and scatters its writes."""

import torch
import triton
import triton.language as tl


@triton.jit
def transpose(x, y, M, N, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + columns * M + row, tl.load(x + row * N + columns, mask=columns < N), mask=columns < N)


def transposed(x):
    M, N = x.shape
    y = x.new_empty(N, M)
    transpose[lambda meta: (M, triton.cdiv(N, meta["BLOCK"]))](x, y, M, N, BLOCK=256)
    return y


x = torch.randn(6144, 4096, device="cuda", dtype=torch.float16)
torch.testing.assert_close(transposed(x), x.T)
