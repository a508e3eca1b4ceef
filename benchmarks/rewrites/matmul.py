"""A matrix product with no tensor cores."""

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, c, M, N, K, BLOCK: tl.constexpr):
    row, columns = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for k in range(K):
        right = tl.load(b + k * N + columns, mask=columns < N)
        total += tl.load(a + row * K + k).to(tl.float32) * right.to(tl.float32)
    tl.store(c + row * N + columns, total, mask=columns < N)


def product(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)
    matmul[(M, triton.cdiv(N, 256))](a, b, c, M, N, K, BLOCK=256)
    return c


a, b = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in ((2048, 1024), (1024, 3072)))
torch.testing.assert_close(product(a, b), a @ b, atol=0.1, rtol=1e-2)
