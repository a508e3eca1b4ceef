"""A product of two float16 matrices. Usage: python matmul.py M N K"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def matmul(a, b, out, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)
    row_mask = rows[:, None] < M
    column_mask = columns[None, :] < N
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, K, BLOCK_K):
        inner = start + tl.arange(0, BLOCK_K)
        a_mask = row_mask & (inner[None, :] < K)
        b_mask = (inner[:, None] < K) & column_mask
        a_tile = tl.load(a + rows[:, None] * K + inner[None, :], mask=a_mask, other=0.0)
        b_tile = tl.load(b + inner[:, None] * N + columns[None, :], mask=b_mask, other=0.0)
        total = tl.dot(a_tile, b_tile, total)
    tl.store(out + rows[:, None] * N + columns[None, :], total.to(tl.float16), mask=row_mask & column_mask)


def run(a, b):
    M, K = a.shape
    N = b.shape[1]
    out = a.new_empty(M, N)

    def grid(config):
        return triton.cdiv(M, config["BLOCK_M"]), triton.cdiv(N, config["BLOCK_N"])

    matmul[grid](a, b, out, M, N, K, BLOCK_M=128, BLOCK_N=128, BLOCK_K=32)
    return out


def reference(a, b):
    return a.float() @ b.float()


def make_inputs(M, N, K):
    a = torch.randn(M, K, device="cuda", dtype=torch.float16)
    b = torch.randn(K, N, device="cuda", dtype=torch.float16)
    return a, b


if __name__ == "__main__":
    run(*make_inputs(*map(int, sys.argv[1:])))
