"""Model-written. Scans each row chunk by chunk, carrying the running total."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def add(a, b):
    return a + b


@triton.autotune(
    configs=[triton.Config({"STEP": s}, num_warps=w) for s, w in ((256, 2), (1024, 4), (2048, 8))], key=["L"]
)
@triton.jit
def carried_scan(src, dst, stride, L, STEP: tl.constexpr):
    row = tl.program_id(0).to(tl.int64) * stride
    carry = tl.zeros((1,), dtype=tl.float32)
    for lo in range(0, L, STEP):
        pos = lo + tl.arange(0, STEP)
        chunk = tl.load(src + row + pos, mask=pos < L, other=0.0)
        tl.store(dst + row + pos, tl.associative_scan(chunk, 0, add) + carry, mask=pos < L)
        carry += tl.sum(chunk, 0)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        x = x.transpose(self.dim, -1).contiguous()
        out = torch.empty_like(x)
        L = x.shape[-1]
        carried_scan[(x.numel() // L,)](x, out, L, L)
        return out.transpose(self.dim, -1)
