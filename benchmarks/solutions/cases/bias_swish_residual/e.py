"""Model-written. One fused elementwise kernel for the whole chain."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def bias_swish_clamp(in_ptr, skip_ptr, bias_ptr, out_ptr, numel, channels, bound, XBLOCK: tl.constexpr):
    xindex = tl.program_id(0) * XBLOCK + tl.arange(0, XBLOCK)
    xmask = xindex < numel
    value = tl.load(in_ptr + xindex, xmask)
    skip = tl.load(skip_ptr + xindex, xmask)
    value += tl.load(bias_ptr + xindex % channels, xmask, eviction_policy="evict_last")
    value = value * tl.sigmoid(value) + skip
    tl.store(out_ptr + xindex, tl.clamp(value, -bound, bound), xmask)


class ModelNew(nn.Module):
    def __init__(self, channels, limit):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))
        self.channels = channels
        self.limit = limit

    def forward(self, x, residual):
        out = torch.empty_like(x)
        bias_swish_clamp[(triton.cdiv(x.numel(), 2048),)](
            x,
            residual,
            self.bias.view(-1),
            out,
            x.numel(),
            self.channels,
            self.limit,
            XBLOCK=2048,
            num_warps=8,
        )
        return out
