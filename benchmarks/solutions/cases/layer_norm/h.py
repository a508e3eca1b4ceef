"""Model-written. Fused layer norm that reads each row once."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def layer_norm_kernel(x_ptr, w_ptr, b_ptr, y_ptr, N, eps, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    cols = tl.arange(0, BLOCK)
    mask = cols < N
    x = tl.load(x_ptr + row * N + cols, mask=mask, other=0.0)
    mean = tl.sum(x, axis=0) / N
    centered = tl.where(mask, x - mean, 0.0)
    rstd = tl.rsqrt(tl.sum(centered * centered, axis=0) / N + eps)
    w = tl.load(w_ptr + cols, mask=mask)
    b = tl.load(b_ptr + cols, mask=mask)
    tl.store(y_ptr + row * N + cols, centered * rstd * w + b, mask=mask)


class ModelNew(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)

    def forward(self, x):
        N = x.shape[-1]
        rows = x.reshape(-1, N)
        y = torch.empty_like(rows)
        layer_norm_kernel[(rows.shape[0],)](
            rows, self.weight, self.bias, y, N, 1e-5, BLOCK=triton.next_power_of_2(N), num_warps=4
        )
        return y.view_as(x)
