"""Model-written. Single-pass layer norm with one program per token."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def fused_ln(inp, out, gamma, beta, stride_row, width, eps, BLOCK_W: tl.constexpr):
    token = tl.program_id(0)
    j = tl.arange(0, BLOCK_W)
    m = j < width
    v = tl.load(inp + token * stride_row + j, mask=m, other=0.0).to(tl.float32)
    diff = v - tl.sum(v, 0) / width
    variance = tl.sum(diff * diff, 0) / width
    normed = diff / tl.sqrt(variance + eps)
    result = normed * tl.load(gamma + j, mask=m, other=1.0) + tl.load(beta + j, mask=m, other=0.0)
    tl.store(out + token * stride_row + j, result, mask=m)


class ModelNew(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.hidden_size = hidden_size
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)

    def forward(self, x):
        flat = x.view(-1, self.hidden_size)
        out = torch.empty_like(flat)
        fused_ln[(len(flat),)](
            flat,
            out,
            self.weight,
            self.bias,
            flat.stride(0),
            self.hidden_size,
            1e-5,
            BLOCK_W=triton.next_power_of_2(self.hidden_size),
            num_warps=8,
        )
        return out.view(x.shape)
