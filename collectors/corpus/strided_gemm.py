"""Strided fp16 GEMM with B transposed, unmasked where K divides evenly. Usage: strided_gemm.py [M N K]"""

import sys

import torch
import triton
import triton.language as tl


@triton.heuristics({"EVEN_K": lambda arguments: arguments["K"] % arguments["BLOCK_K"] == 0})
@triton.jit
def strided_gemm_kernel(
    A,
    B,
    C,
    M,
    N,
    K,
    a_row,
    a_depth,
    b_depth,
    b_column,
    c_row,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
    EVEN_K: tl.constexpr,
):
    tiles_m, tiles_n = tl.cdiv(M, BLOCK_M), tl.cdiv(N, BLOCK_N)
    tile_m, tile_n = tl.swizzle2d(
        tl.program_id(0) // tiles_n, tl.program_id(0) % tiles_n, tiles_m, tiles_n, GROUP_M
    )
    rows = tile_m * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tile_n * BLOCK_N + tl.arange(0, BLOCK_N)
    depth = tl.arange(0, BLOCK_K)
    A += (rows % M)[:, None] * a_row + depth[None, :] * a_depth
    B += depth[:, None] * b_depth + (columns % N)[None, :] * b_column
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for step in range(tl.cdiv(K, BLOCK_K)):
        if EVEN_K:
            a, b = tl.load(A), tl.load(B)
        else:
            left = K - step * BLOCK_K
            a = tl.load(A, mask=depth[None, :] < left, other=0.0)
            b = tl.load(B, mask=depth[:, None] < left, other=0.0)
        acc += tl.dot(a, b)
        A += BLOCK_K * a_depth
        B += BLOCK_K * b_depth
    inside = (rows < M)[:, None] & (columns < N)[None, :]
    tl.store(C + rows[:, None] * c_row + columns[None, :], acc.to(tl.float16), mask=inside)


def main(m: int = 4096, n: int = 4096, k: int = 2048) -> None:
    a = torch.randn(m, k, device="cuda", dtype=torch.float16)
    b = torch.randn(n, k, device="cuda", dtype=torch.float16).mul_(k**-0.5).T
    c = torch.empty(m, n, device="cuda", dtype=torch.float16)
    strided_gemm_kernel[lambda meta: (triton.cdiv(m, meta["BLOCK_M"]) * triton.cdiv(n, meta["BLOCK_N"]),)](
        a,
        b,
        c,
        m,
        n,
        k,
        *a.stride(),
        *b.stride(),
        c.stride(0),
        BLOCK_M=128,
        BLOCK_N=128,
        BLOCK_K=64,
        GROUP_M=8,
    )
    torch.testing.assert_close(c[-128:].float(), a[-128:].float() @ b.float(), atol=1e-2, rtol=1e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
