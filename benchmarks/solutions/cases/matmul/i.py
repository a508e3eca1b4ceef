"""Model-written. Autotuned matmul in grouped order, on tensor cores with three TF32 products per dot."""

import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"BM": 128, "BN": 64, "BK": 32}, num_warps=4, num_stages=3),
        triton.Config({"BM": 128, "BN": 128, "BK": 32}, num_warps=8, num_stages=3),
        triton.Config({"BM": 64, "BN": 64, "BK": 32}, num_warps=4, num_stages=4),
    ],
    key=["M", "N", "K"],
)
@triton.jit
def gemm(
    A,
    B,
    C,
    M,
    N,
    K,
    sam,
    sak,
    sbk,
    sbn,
    BM: tl.constexpr,
    BN: tl.constexpr,
    BK: tl.constexpr,
    GROUP: tl.constexpr,
):
    pid = tl.program_id(0)
    per_group = GROUP * tl.cdiv(N, BN)
    first = pid // per_group * GROUP
    height = tl.minimum(tl.cdiv(M, BM) - first, GROUP)
    rm = (first + pid % per_group % height) * BM + tl.arange(0, BM)
    rn = (pid % per_group // height) * BN + tl.arange(0, BN)
    rk = tl.arange(0, BK)
    A += (rm % M)[:, None] * sam + rk[None, :] * sak
    B += rk[:, None] * sbk + (rn % N)[None, :] * sbn
    acc = tl.zeros((BM, BN), tl.float32)
    for k in range(0, K, BK):
        a = tl.load(A, mask=rk[None, :] < K - k, other=0.0)
        b = tl.load(B, mask=rk[:, None] < K - k, other=0.0)
        acc = tl.dot(a, b, acc, input_precision="tf32x3")
        A += BK * sak
        B += BK * sbk
    tl.store(C + rm[:, None] * N + rn[None, :], acc, mask=(rm < M)[:, None] & (rn < N)[None, :])


class ModelNew(nn.Module):
    def forward(self, A, B):
        (M, K), N = A.shape, B.shape[1]
        C = A.new_empty(M, N)

        def grid(meta):
            return (triton.cdiv(M, meta["BM"]) * triton.cdiv(N, meta["BN"]),)

        gemm[grid](A, B, C, M, N, K, *A.stride(), *B.stride(), GROUP=8)
        return C
