"""Model-written. Uses torch for both matmuls and Triton for the causal softmax between them."""

import math

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def causal_softmax_(scores, n, scale, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    j = tl.arange(0, BLOCK)
    ptrs = scores + row.to(tl.int64) * n + j
    s = tl.load(ptrs, mask=j <= row % n, other=float("-inf")).to(tl.float32) * scale
    e = tl.exp(s - tl.max(s, 0))
    tl.store(ptrs, (e / tl.sum(e, 0)).to(tl.float16), mask=j < n)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, Q, K, V):
        n = Q.size(-2)
        scores = torch.matmul(Q, K.transpose(-2, -1))
        causal_softmax_[(scores.numel() // n,)](
            scores, n, 1.0 / math.sqrt(Q.size(-1)), BLOCK=triton.next_power_of_2(n)
        )
        return torch.matmul(scores, V)
