"""Model-written. Persistent batched matmul with wide tiles, one program per multiprocessor."""

import torch
import torch.nn as nn
import triton
import triton.language as tl

NUM_SMS = 132


@triton.jit
def persistent_bmm(
    a, b, c, batch, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr
):
    tiles_m = M // BLOCK_M
    tiles_n = N // BLOCK_N
    for tile in range(tl.program_id(0), batch * tiles_m * tiles_n, tl.num_programs(0)):
        g = tile // (tiles_m * tiles_n)
        m = (tile // tiles_n % tiles_m) * BLOCK_M + tl.arange(0, BLOCK_M)
        n = (tile % tiles_n) * BLOCK_N + tl.arange(0, BLOCK_N)
        acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
        for k0 in range(0, K, BLOCK_K):
            k = k0 + tl.arange(0, BLOCK_K)
            x = tl.load(a + (g * M + m[:, None]) * K + k[None, :])
            y = tl.load(b + (g * K + k[:, None]) * N + n[None, :])
            acc = tl.dot(x, y, acc)
        tl.store(c + (g * M + m[:, None]) * N + n[None, :], acc.to(tl.float16))


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, A, B):
        batch, M, K = A.shape
        N = B.shape[2]
        C = torch.zeros(batch, M, N, device=A.device, dtype=A.dtype)
        persistent_bmm[(NUM_SMS,)](
            A.contiguous(),
            B.contiguous(),
            C,
            batch,
            M,
            N,
            K,
            BLOCK_M=128,
            BLOCK_N=256,
            BLOCK_K=64,
            num_warps=8,
            num_stages=3,
        )
        return C
