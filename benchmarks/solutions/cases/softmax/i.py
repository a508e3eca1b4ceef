"""Model-written. Single-pass row softmax with the block size capped to limit register use."""

import torch
import torch.nn as nn
import triton
import triton.language as tl

MAX_BLOCK = 4096


@triton.jit
def _softmax_fwd(x_ptr, y_ptr, stride, N, BLOCK_N: tl.constexpr):
    pid = tl.program_id(axis=0)
    offs = tl.arange(0, BLOCK_N)
    x = tl.load(x_ptr + pid * stride + offs, mask=offs < N, other=float("-inf"))
    x = x - tl.max(x, axis=0)
    num = tl.exp(x)
    den = tl.sum(num, axis=0)
    tl.store(y_ptr + pid * stride + offs, num / den, mask=offs < N)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        M, N = x.shape
        y = torch.empty_like(x)
        _softmax_fwd[(M,)](
            x, y, x.stride(0), N, BLOCK_N=min(triton.next_power_of_2(N), MAX_BLOCK), num_warps=8
        )
        return y
