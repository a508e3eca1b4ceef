"""Model-written. Split-K matmul whose partial products are added with atomics."""

import torch
import torch.nn as nn
import triton
import triton.language as tl

SPLIT_K = 4


@triton.jit
def splitk_kernel(
    a_ptr,
    b_ptr,
    c_ptr,
    M,
    N,
    K,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    SPLIT: tl.constexpr,
):
    offs_m = tl.program_id(0) * TILE_M + tl.arange(0, TILE_M)
    offs_n = tl.program_id(1) * TILE_N + tl.arange(0, TILE_N)
    mask_m = offs_m[:, None] < M
    mask_n = offs_n[None, :] < N
    partial = tl.zeros((TILE_M, TILE_N), dtype=tl.float32)
    for step in range(tl.cdiv(K, TILE_K * SPLIT)):
        offs_k = (step * SPLIT + tl.program_id(2)) * TILE_K + tl.arange(0, TILE_K)
        a = tl.load(
            a_ptr + offs_m[:, None] * K + offs_k[None, :], mask=mask_m & (offs_k[None, :] < K), other=0.0
        )
        b = tl.load(
            b_ptr + offs_k[:, None] * N + offs_n[None, :], mask=mask_n & (offs_k[:, None] < K), other=0.0
        )
        partial = tl.dot(a, b, partial, input_precision="ieee")
    tl.atomic_add(c_ptr + offs_m[:, None] * N + offs_n[None, :], partial, mask=mask_m & mask_n, sem="relaxed")


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, A, B):
        M, K = A.shape
        _, N = B.shape
        C = torch.zeros(M, N, device=A.device, dtype=torch.float32)
        grid = (triton.cdiv(M, 64), triton.cdiv(N, 64), SPLIT_K)
        splitk_kernel[grid](A.contiguous(), B.contiguous(), C, M, N, K, 64, 64, 16, SPLIT_K)
        return C
