"""Model-written. Batched matmul for any strides, with small tiles and operands widened to float32."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def strided_bmm(
    A,
    B,
    C,
    M,
    N,
    K,
    stride_ab,
    stride_am,
    stride_ak,
    stride_bb,
    stride_bk,
    stride_bn,
    stride_cb,
    stride_cm,
    stride_cn,
    BS: tl.constexpr,
):
    pid_b, pid_m, pid_n = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    rm = pid_m * BS + tl.arange(0, BS)
    rn = pid_n * BS + tl.arange(0, BS)
    acc = tl.zeros((BS, BS), dtype=tl.float32)
    for kk in range(tl.cdiv(K, BS)):
        rk = kk * BS + tl.arange(0, BS)
        a_off = pid_b * stride_ab + rm[:, None] * stride_am + rk[None, :] * stride_ak
        b_off = pid_b * stride_bb + rk[:, None] * stride_bk + rn[None, :] * stride_bn
        a = tl.load(A + a_off, mask=(rm[:, None] < M) & (rk[None, :] < K), other=0.0).to(tl.float32)
        b = tl.load(B + b_off, mask=(rk[:, None] < K) & (rn[None, :] < N), other=0.0).to(tl.float32)
        acc += tl.dot(a, b)
    c_off = pid_b * stride_cb + rm[:, None] * stride_cm + rn[None, :] * stride_cn
    tl.store(C + c_off, acc, mask=(rm[:, None] < M) & (rn[None, :] < N))


def triton_bmm(A, B):
    batch, M, K = A.shape
    N = B.size(2)
    C = torch.empty(batch, M, N, dtype=A.dtype, device=A.device)
    strided_bmm[(batch, triton.cdiv(M, 32), triton.cdiv(N, 32))](
        A, B, C, M, N, K, *A.stride(), *B.stride(), *C.stride(), BS=32
    )
    return C


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, A, B):
        return triton_bmm(A, B)
