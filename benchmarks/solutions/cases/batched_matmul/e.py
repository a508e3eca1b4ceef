"""Model-written. Launches a two-dimensional matmul kernel once for each matrix of the batch."""

import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def single_mm(a, b, c, M: tl.constexpr, N: tl.constexpr, K: tl.constexpr, TILE: tl.constexpr):
    i = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    j = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, K, TILE):
        p = start + tl.arange(0, TILE)
        total += tl.dot(tl.load(a + i * K + p[None, :]), tl.load(b + p[:, None] * N + j))
    tl.store(c + i * N + j, total.to(c.dtype.element_ty))


class ModelNew(nn.Module):
    def forward(self, A, B):
        batch, M, K = A.shape
        N = B.shape[-1]
        assert M % 64 == 0 and N % 64 == 0 and K % 64 == 0
        A, B = A.contiguous(), B.contiguous()
        C = A.new_empty(batch, M, N)
        for i in range(batch):
            single_mm[(M // 64, N // 64)](A[i], B[i], C[i], M, N, K, TILE=64)
        return C
