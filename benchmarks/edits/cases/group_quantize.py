"""Quantises activations to int8, with one scale for each group of 128 values."""

import torch
import triton
import triton.language as tl


@triton.jit
def quantize_kernel(x_ptr, q_ptr, scale_ptr, n_groups, GROUP: tl.constexpr, PER_PROGRAM: tl.constexpr):
    groups = tl.program_id(0) * PER_PROGRAM + tl.arange(0, PER_PROGRAM)
    live = groups < n_groups
    offsets = groups[:, None] * GROUP + tl.arange(0, GROUP)[None, :]
    x = tl.load(x_ptr + offsets, mask=live[:, None], other=0.0).to(tl.float32)
    amax = tl.maximum(tl.max(tl.abs(x), axis=1), 1e-8)
    scale = amax / 127.0
    scaled = x * (127.0 / amax)[:, None]
    rounded = scaled + tl.where(scaled >= 0, 0.5, -0.5)
    tl.store(q_ptr + offsets, rounded.to(tl.int8), mask=live[:, None])
    tl.store(scale_ptr + groups, scale, mask=live)


TOKENS = 8192
HIDDEN = 7168
GROUP = 128
PER_PROGRAM = 16

x = torch.randn(TOKENS, HIDDEN, device="cuda", dtype=torch.bfloat16)
q = torch.empty(TOKENS, HIDDEN, device="cuda", dtype=torch.int8)
n_groups = x.numel() // GROUP
scales = torch.empty(n_groups, device="cuda")
quantize_kernel[(triton.cdiv(n_groups, PER_PROGRAM),)](
    x, q, scales, n_groups, GROUP, PER_PROGRAM, num_warps=4
)
