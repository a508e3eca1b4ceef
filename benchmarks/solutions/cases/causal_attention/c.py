"""Model-written. Online-softmax attention in 32 x 32 blocks that visits and masks every key block."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def attention_kernel(
    q_ptr,
    k_ptr,
    v_ptr,
    o_ptr,
    stride_h,
    stride_s,
    seq_len,
    sm_scale,
    HEAD_DIM: tl.constexpr,
    BLOCK: tl.constexpr,
):
    base = tl.program_id(0) * stride_h
    offs_q = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    offs_d = tl.arange(0, HEAD_DIM)[None, :]
    q = tl.load(q_ptr + base + offs_q[:, None] * stride_s + offs_d, mask=offs_q[:, None] < seq_len, other=0.0)

    row_max = tl.full([BLOCK], float("-inf"), dtype=tl.float32)
    row_sum = tl.zeros([BLOCK], dtype=tl.float32)
    out = tl.zeros([BLOCK, HEAD_DIM], dtype=tl.float32)
    for j in range(0, seq_len, BLOCK):
        offs_kv = j + tl.arange(0, BLOCK)
        kv_offsets = base + offs_kv[:, None] * stride_s + offs_d
        k = tl.load(k_ptr + kv_offsets, mask=offs_kv[:, None] < seq_len, other=0.0)
        v = tl.load(v_ptr + kv_offsets, mask=offs_kv[:, None] < seq_len, other=0.0)
        s = tl.dot(q, tl.trans(k)) * sm_scale
        s = tl.where(offs_kv[None, :] <= offs_q[:, None], s, float("-inf"))
        next_max = tl.maximum(row_max, tl.max(s, axis=1))
        correction = tl.exp(row_max - next_max)
        weights = tl.exp(s - next_max[:, None])
        row_sum = row_sum * correction + tl.sum(weights, axis=1)
        out = out * correction[:, None] + tl.dot(weights.to(v.dtype), v)
        row_max = next_max
    tl.store(
        o_ptr + base + offs_q[:, None] * stride_s + offs_d,
        out / row_sum[:, None],
        mask=offs_q[:, None] < seq_len,
    )


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, Q, K, V):
        Q, K, V = (t.contiguous() for t in (Q, K, V))
        batch, heads, seq_len, head_dim = Q.shape
        out = torch.empty_like(Q)
        attention_kernel[(batch * heads, triton.cdiv(seq_len, 32))](
            Q,
            K,
            V,
            out,
            Q.stride(1),
            Q.stride(2),
            seq_len,
            head_dim**-0.5,
            HEAD_DIM=head_dim,
            BLOCK=32,
            num_warps=2,
        )
        return out
