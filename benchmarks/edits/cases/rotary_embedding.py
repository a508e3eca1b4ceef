"""Rotary position embedding of the queries, with the two halves of each head rotated together."""

import torch
import triton
import triton.language as tl


@triton.jit
def rotary_kernel(
    q_ptr,
    out_ptr,
    cos_ptr,
    sin_ptr,
    pos_ptr,
    token_stride,
    head_stride,
    HEADS: tl.constexpr,
    HALF: tl.constexpr,
):
    token = tl.program_id(0)
    position = tl.load(pos_ptr + token)
    freq = tl.arange(0, HALF)[None, :]
    cos = tl.load(cos_ptr + position * HALF + freq)
    sin = tl.load(sin_ptr + position * HALF + freq)
    heads = tl.arange(0, HEADS)[:, None]
    first = token * token_stride + heads * head_stride + freq
    second = first + HALF
    q1 = tl.load(q_ptr + first).to(tl.float32)
    q2 = tl.load(q_ptr + second).to(tl.float32)
    tl.store(out_ptr + first, (q1 * cos - q2 * sin).to(tl.bfloat16))
    tl.store(out_ptr + second, (q2 * cos + q1 * sin).to(tl.bfloat16))


TOKENS = 16384
HEADS = 32
HEAD_DIM = 128
CONTEXT = 4096

q = torch.randn(TOKENS, HEADS, HEAD_DIM, device="cuda", dtype=torch.bfloat16)
out = torch.empty_like(q)
positions = torch.arange(TOKENS, device="cuda") % CONTEXT
inv_freq = 10000.0 ** (-torch.arange(0, HEAD_DIM, 2, device="cuda") / HEAD_DIM)
angles = torch.arange(CONTEXT, device="cuda")[:, None] * inv_freq[None, :]
cos, sin = angles.cos(), angles.sin()
rotary_kernel[(TOKENS,)](
    q, out, cos, sin, positions, q.stride(0), q.stride(1), HEADS, HEAD_DIM // 2, num_warps=4
)
