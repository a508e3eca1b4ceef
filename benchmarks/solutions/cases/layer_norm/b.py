"""Model-written. Layer norm that gathers both moments in one chunked pass and normalises in a second."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def ln_two_pass_kernel(x_ptr, y_ptr, weight_ptr, bias_ptr, D, eps, BLOCK_D: tl.constexpr):
    base = tl.program_id(0) * D
    s1 = tl.zeros((BLOCK_D,), tl.float32)
    s2 = tl.zeros((BLOCK_D,), tl.float32)
    for k in range(tl.cdiv(D, BLOCK_D)):
        d = k * BLOCK_D + tl.arange(0, BLOCK_D)
        x = tl.load(x_ptr + base + d, mask=d < D, other=0.0)
        s1 += x
        s2 += x * x
    mean = tl.sum(s1) / D
    rstd = 1.0 / tl.sqrt(tl.sum(s2) / D - mean * mean + eps)
    for k in range(tl.cdiv(D, BLOCK_D)):
        d = k * BLOCK_D + tl.arange(0, BLOCK_D)
        x = tl.load(x_ptr + base + d, mask=d < D)
        w = tl.load(weight_ptr + d, mask=d < D)
        b = tl.load(bias_ptr + d, mask=d < D)
        tl.store(y_ptr + base + d, (x - mean) * rstd * w + b, mask=d < D)


def layer_norm(x, weight, bias, eps=1e-5):
    x = x.contiguous()
    y = torch.zeros_like(x)
    num_rows, D = x.shape[0], x.shape[-1]
    ln_two_pass_kernel[(num_rows,)](x, y, weight, bias, D, eps, BLOCK_D=512)
    return y


class ModelNew(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)

    def forward(self, x):
        return layer_norm(x, self.weight, self.bias)
