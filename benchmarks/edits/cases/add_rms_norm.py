"""Adds a residual and applies RMS normalisation, as between the blocks of a transformer."""

import torch
import triton
import triton.language as tl


@triton.jit
def add_rms_norm_kernel(
    x_ptr, residual_ptr, weight_ptr, out_ptr, row_stride, n_cols, eps, BLOCK: tl.constexpr
):
    start = tl.program_id(0) * row_stride
    cols = tl.arange(0, BLOCK)
    mask = cols < n_cols
    x = tl.load(x_ptr + start + cols, mask=mask, other=0.0).to(tl.float32)
    residual = tl.load(residual_ptr + start + cols, mask=mask, other=0.0).to(tl.float32)
    hidden = x + residual
    tl.store(residual_ptr + start + cols, hidden.to(tl.bfloat16), mask=mask)
    rstd = tl.rsqrt(tl.sum(hidden * hidden, axis=0) / n_cols + eps)
    weight = tl.load(weight_ptr + cols, mask=mask, other=0.0).to(tl.float32)
    out = hidden * rstd * weight
    tl.store(out_ptr + start + cols, out.to(tl.bfloat16), mask=mask)


TOKENS = 8192
HIDDEN = 4096

x = torch.randn(TOKENS, HIDDEN, device="cuda", dtype=torch.bfloat16)
residual = torch.randn_like(x)
weight = torch.randn(HIDDEN, device="cuda", dtype=torch.bfloat16)
out = torch.empty_like(x)
add_rms_norm_kernel[(TOKENS,)](x, residual, weight, out, x.stride(0), HIDDEN, 1e-6, BLOCK=4096, num_warps=8)
