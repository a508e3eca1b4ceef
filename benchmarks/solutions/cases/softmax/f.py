"""Model-written. Online softmax in two passes over each row, with an autotuned chunk size."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"CHUNK": 512}, num_warps=4),
        triton.Config({"CHUNK": 1024}, num_warps=4),
        triton.Config({"CHUNK": 2048}, num_warps=8),
    ],
    key=["N"],
)
@triton.jit
def online_softmax(X, Y, N, CHUNK: tl.constexpr):
    X += tl.program_id(0) * N
    Y += tl.program_id(0) * N
    running_max = -float("inf")
    running_sum = 0.0
    for start in range(0, N, CHUNK):
        idx = start + tl.arange(0, CHUNK)
        v = tl.load(X + idx, mask=idx < N, other=-float("inf"))
        new_max = tl.maximum(running_max, tl.max(v, 0))
        running_sum = running_sum * tl.exp(running_max - new_max) + tl.sum(tl.exp(v - new_max), 0)
        running_max = new_max
    inv = 1.0 / running_sum
    for start in range(0, N, CHUNK):
        idx = start + tl.arange(0, CHUNK)
        v = tl.load(X + idx, mask=idx < N, other=0.0)
        tl.store(Y + idx, tl.exp(v - running_max) * inv, mask=idx < N)


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        y = torch.empty_like(x)
        online_softmax[(x.shape[0],)](x, y, x.shape[1])
        return y
