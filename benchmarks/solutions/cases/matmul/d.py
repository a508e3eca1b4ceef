"""Model-written. Tensor-core matmul on bfloat16 operands, with float32 accumulation."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def tensor_core_matmul(a_ptr, b_ptr, c_ptr, M, N, K, BM: tl.constexpr, BN: tl.constexpr, BK: tl.constexpr):
    i = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    j = tl.program_id(1) * BN + tl.arange(0, BN)[None, :]
    acc = tl.zeros((BM, BN), dtype=tl.float32)
    for k0 in range(0, K, BK):
        k = k0 + tl.arange(0, BK)
        a = tl.load(a_ptr + i * K + k[None, :], mask=(i < M) & (k[None, :] < K), other=0.0)
        b = tl.load(b_ptr + k[:, None] * N + j, mask=(j < N) & (k[:, None] < K), other=0.0)
        acc = tl.dot(a.to(tl.bfloat16), b.to(tl.bfloat16), acc)
    tl.store(c_ptr + i * N + j, acc, mask=(i < M) & (j < N))


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, A, B):
        M, K = A.shape
        N = B.size(1)
        C = torch.empty(M, N, dtype=torch.float32, device=A.device)
        tensor_core_matmul[(triton.cdiv(M, 128), triton.cdiv(N, 128))](
            A, B, C, M, N, K, BM=128, BN=128, BK=32, num_warps=8, num_stages=3
        )
        return C
