"""Model-written. Pipelined batched matmul with 128 x 64 tiles."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def _bmm(
    A, B, C, M, N, K, sab, sam, sbb, sbk, scb, scm, TM: tl.constexpr, TN: tl.constexpr, TK: tl.constexpr
):
    z = tl.program_id(2)
    im = tl.program_id(0) * TM + tl.arange(0, TM)
    jn = tl.program_id(1) * TN + tl.arange(0, TN)
    pk = tl.arange(0, TK)
    pa = A + z * sab + im[:, None] * sam + pk[None, :]
    pb = B + z * sbb + pk[:, None] * sbk + jn[None, :]
    out = tl.zeros((TM, TN), dtype=tl.float32)
    for k in range(0, tl.cdiv(K, TK)):
        left = K - k * TK
        a = tl.load(pa, mask=(im[:, None] < M) & (pk[None, :] < left), other=0.0)
        b = tl.load(pb, mask=(jn[None, :] < N) & (pk[:, None] < left), other=0.0)
        out = tl.dot(a, b, out)
    tl.store(
        C + z * scb + im[:, None] * scm + jn[None, :],
        out.to(C.dtype.element_ty),
        mask=(im[:, None] < M) & (jn[None, :] < N),
    )


class ModelNew(nn.Module):
    def forward(self, A, B):
        Z, M, K = A.shape
        N = B.shape[2]
        C = torch.empty((Z, M, N), dtype=A.dtype, device=A.device)
        grid = (triton.cdiv(M, 128), triton.cdiv(N, 64), Z)
        _bmm[grid](
            A,
            B,
            C,
            M,
            N,
            K,
            *A.stride()[:2],
            *B.stride()[:2],
            *C.stride()[:2],
            TM=128,
            TN=64,
            TK=64,
            num_stages=4,
        )
        return C
