"""Model-written. Tensor-core matmul with the bias, GELU and the scaling in its epilogue."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def fused_gemm_gelu(
    a_ptr,
    b_ptr,
    bias_ptr,
    c_ptr,
    M,
    N,
    K,
    stride_am,
    stride_bn,
    stride_cm,
    SCALE: tl.constexpr,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    pid_m, pid_n = tl.swizzle2d(tl.program_id(0), tl.program_id(1), tl.num_programs(0), tl.num_programs(1), 8)
    rm = pid_m * BLOCK_M + tl.arange(0, BLOCK_M)
    rn = pid_n * BLOCK_N + tl.arange(0, BLOCK_N)
    acc = tl.zeros((BLOCK_M, BLOCK_N), dtype=tl.float32)
    for k in range(0, K, BLOCK_K):
        rk = k + tl.arange(0, BLOCK_K)[None, :]
        a = tl.load(a_ptr + rm[:, None] * stride_am + rk, mask=(rm[:, None] < M) & (rk < K), other=0.0)
        b = tl.load(b_ptr + rn[:, None] * stride_bn + rk, mask=(rn[:, None] < N) & (rk < K), other=0.0)
        acc += tl.dot(a, tl.trans(b))
    h = acc + tl.load(bias_ptr + rn, mask=rn < N, other=0.0)[None, :]
    h = h * 0.5 * (1.0 + tl.erf(h * 0.7071067811865475)) * SCALE
    tl.store(c_ptr + rm[:, None] * stride_cm + rn[None, :], h, mask=(rm[:, None] < M) & (rn[None, :] < N))


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, scale):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = float(scale)

    def forward(self, x):
        w, b = self.linear.weight, self.linear.bias
        M, K = x.shape
        N = w.shape[0]
        c = torch.empty(M, N, device=x.device, dtype=x.dtype)
        grid = (triton.cdiv(M, 128), triton.cdiv(N, 128))
        fused_gemm_gelu[grid](
            x,
            w,
            b,
            c,
            M,
            N,
            K,
            x.stride(0),
            w.stride(0),
            c.stride(0),
            self.scale,
            128,
            128,
            32,
            num_warps=8,
            num_stages=3,
        )
        return c
