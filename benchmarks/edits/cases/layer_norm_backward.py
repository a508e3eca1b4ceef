"""The backward pass of layer normalisation, with each program's weight gradients kept in registers."""

import torch
import triton
import triton.language as tl


@triton.jit
def layer_norm_bwd_kernel(X, DY, W, Mean, Rstd, DX, DW, DB, M, N, ROWS: tl.constexpr, BLOCK_N: tl.constexpr):
    pid = tl.program_id(0)
    cols = tl.arange(0, BLOCK_N)
    mask = cols < N
    w = tl.load(W + cols, mask=mask, other=0.0).to(tl.float32)
    dw = tl.zeros((BLOCK_N,), dtype=tl.float32)
    db = tl.zeros((BLOCK_N,), dtype=tl.float32)
    for row in range(pid * ROWS, tl.minimum((pid + 1) * ROWS, M)):
        x = tl.load(X + row * N + cols, mask=mask, other=0.0).to(tl.float32)
        dy = tl.load(DY + row * N + cols, mask=mask, other=0.0).to(tl.float32)
        rstd = tl.load(Rstd + row)
        xhat = tl.where(mask, (x - tl.load(Mean + row)) * rstd, 0.0)
        g = w * dy
        proj = tl.sum(xhat * g, axis=0) / N
        shift = tl.sum(g, axis=0) / N
        dx = (g - xhat * proj - shift) * rstd
        tl.store(DX + row * N + cols, dx.to(tl.float16), mask=mask)
        dw += dy * xhat
        db += dy
    tl.store(DW + pid * N + cols, dw, mask=mask)
    tl.store(DB + pid * N + cols, db, mask=mask)


M = 16384
N = 2048
ROWS = 32

programs = triton.cdiv(M, ROWS)
x = torch.randn(M, N, device="cuda", dtype=torch.float16)
dy = torch.randn_like(x)
w = torch.randn(N, device="cuda", dtype=torch.float16)
mean = torch.zeros(M, device="cuda")
rstd = torch.ones(M, device="cuda")
dx = torch.empty_like(x)
dw = torch.zeros(programs, N, device="cuda")
db = torch.zeros(programs, N, device="cuda")
layer_norm_bwd_kernel[(programs,)](x, dy, w, mean, rstd, dx, dw, db, M, N, ROWS, BLOCK_N=2048, num_warps=8)
