"""Model-written. Three kernels: the mean, the variance, then the elementwise normalisation."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def mean_kernel(x_ptr, mean_ptr, n, BLOCK_SIZE: tl.constexpr):
    row = tl.program_id(0)
    total = tl.zeros([BLOCK_SIZE], dtype=tl.float32)
    for off in range(0, n, BLOCK_SIZE):
        i = off + tl.arange(0, BLOCK_SIZE)
        total += tl.load(x_ptr + row * n + i, mask=i < n, other=0.0)
    tl.store(mean_ptr + row, tl.sum(total) / n)


@triton.jit
def var_kernel(x_ptr, mean_ptr, var_ptr, n, BLOCK_SIZE: tl.constexpr):
    row = tl.program_id(0)
    mean = tl.load(mean_ptr + row)
    total = tl.zeros([BLOCK_SIZE], dtype=tl.float32)
    for off in range(0, n, BLOCK_SIZE):
        i = off + tl.arange(0, BLOCK_SIZE)
        d = tl.load(x_ptr + row * n + i, mask=i < n, other=0.0) - mean
        total += tl.where(i < n, d * d, 0.0)
    tl.store(var_ptr + row, tl.sum(total) / n)


@triton.jit
def normalize_kernel(
    x_ptr, mean_ptr, var_ptr, w_ptr, b_ptr, out_ptr, numel, n, eps, BLOCK_SIZE: tl.constexpr
):
    i = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = i < numel
    x = tl.load(x_ptr + i, mask=mask)
    mean = tl.load(mean_ptr + i // n, mask=mask)
    var = tl.load(var_ptr + i // n, mask=mask, other=1.0)
    w = tl.load(w_ptr + i % n, mask=mask)
    b = tl.load(b_ptr + i % n, mask=mask)
    tl.store(out_ptr + i, (x - mean) / tl.sqrt(var + eps) * w + b, mask=mask)


class ModelNew(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)
        self.eps = 1e-5

    def forward(self, x):
        x = x.contiguous()
        n = x.size(-1)
        rows = x.numel() // n
        mean = torch.empty(rows, device=x.device, dtype=torch.float32)
        var = torch.empty_like(mean)
        out = torch.empty_like(x)
        mean_kernel[(rows,)](x, mean, n, BLOCK_SIZE=256)
        var_kernel[(rows,)](x, mean, var, n, BLOCK_SIZE=256)
        normalize_kernel[(triton.cdiv(x.numel(), 512),)](
            x, mean, var, self.weight, self.bias, out, x.numel(), n, self.eps, BLOCK_SIZE=512
        )
        return out
