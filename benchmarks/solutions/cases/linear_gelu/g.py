"""Model-written. Fused matmul, GELU and scaling with three-pass TF32 dots."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def gelu(z):
    return 0.5 * z * (1 + tl.erf(0.7071067811865476 * z))


@triton.jit
def dense_act(inp, weight, out, rows, n_out, n_in, alpha, T: tl.constexpr, DEPTH: tl.constexpr):
    r = tl.program_id(0) * T + tl.arange(0, T)[:, None]
    o = tl.program_id(1) * T + tl.arange(0, T)[None, :]
    d = tl.arange(0, DEPTH)
    z = tl.zeros((T, T), dtype=tl.float32)
    for base in range(0, n_in, DEPTH):
        a = tl.load(
            inp + r * n_in + base + d[None, :], mask=(r < rows) & (base + d[None, :] < n_in), other=0.0
        )
        w = tl.load(
            weight + o * n_in + base + d[:, None], mask=(o < n_out) & (base + d[:, None] < n_in), other=0.0
        )
        z = tl.dot(a, w, z, input_precision="tf32x3")
    tl.store(out + r * n_out + o, alpha * gelu(z), mask=(r < rows) & (o < n_out))


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, scale):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = scale

    def forward(self, x):
        n_out, n_in = self.linear.weight.shape
        out = torch.empty(len(x), n_out, device=x.device)
        dense_act[(triton.cdiv(len(x), 64), triton.cdiv(n_out, 64))](
            x.contiguous(), self.linear.weight, out, len(x), n_out, n_in, self.scale, T=64, DEPTH=32
        )
        return out
