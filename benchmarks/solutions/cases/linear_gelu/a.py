"""Model-written. Leaves the linear layer to torch and fuses GELU with the scaling, in place."""

import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def gelu_scale_(ptr, scale, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    v = tl.load(ptr + i, mask=i < n)
    tl.store(ptr + i, 0.5 * scale * v * (1.0 + tl.erf(v * 0.7071067811865476)), mask=i < n)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, scale):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = scale

    def forward(self, x):
        y = self.linear(x)
        gelu_scale_[(triton.cdiv(y.numel(), 2048),)](y, self.scale, y.numel(), BLOCK=2048, num_warps=8)
        return y
