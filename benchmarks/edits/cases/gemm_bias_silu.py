"""A bfloat16 linear layer with the bias and SiLU in its epilogue."""

import torch
import triton
import triton.language as tl


@triton.jit
def linear_silu_kernel(
    a_ptr,
    w_ptr,
    bias_ptr,
    c_ptr,
    M,
    N,
    K,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
    GROUP_M: tl.constexpr,
):
    pid = tl.program_id(0)
    group_size = GROUP_M * tl.cdiv(N, BLOCK_N)
    group_start = (pid // group_size) * GROUP_M
    group_rows = tl.minimum(tl.cdiv(M, BLOCK_M) - group_start, GROUP_M)
    pid_m = group_start + (pid % group_size) % group_rows
    pid_n = (pid % group_size) // group_rows

    rm = pid_m * BLOCK_M + tl.arange(0, BLOCK_M)
    rn = pid_n * BLOCK_N + tl.arange(0, BLOCK_N)
    rk = tl.arange(0, BLOCK_K)
    a_ptrs = a_ptr + rm[:, None] * K + rk[None, :]
    w_ptrs = w_ptr + rn[None, :] * K + rk[:, None]
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for _ in range(0, K, BLOCK_K):
        acc = tl.dot(tl.load(a_ptrs), tl.load(w_ptrs), acc)
        a_ptrs += BLOCK_K
        w_ptrs += BLOCK_K

    acc += tl.load(bias_ptr + rn).to(tl.float32)[None, :]
    c = (acc * tl.sigmoid(acc)).to(tl.bfloat16)
    tl.store(c_ptr + rm[:, None] * N + rn[None, :], c)


M = 4096
N = 4096
K = 4096

a = torch.randn(M, K, device="cuda", dtype=torch.bfloat16)
w = torch.randn(N, K, device="cuda", dtype=torch.bfloat16) * K**-0.5
bias = torch.randn(N, device="cuda", dtype=torch.bfloat16)
c = torch.empty(M, N, device="cuda", dtype=torch.bfloat16)
config = {"BLOCK_M": 128, "BLOCK_N": 256, "BLOCK_K": 64, "GROUP_M": 8}
grid = (triton.cdiv(M, config["BLOCK_M"]) * triton.cdiv(N, config["BLOCK_N"]),)
linear_silu_kernel[grid](a, w, bias, c, M, N, K, **config, num_warps=8, num_stages=3)
