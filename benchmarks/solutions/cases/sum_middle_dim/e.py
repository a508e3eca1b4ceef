"""Model-written. Moves the reduced dimension last with torch, then sums contiguous rows."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def row_sum(src, dst, length, BLOCK: tl.constexpr):
    i = tl.program_id(0)
    j = tl.arange(0, BLOCK)
    tl.store(dst + i, tl.sum(tl.load(src + i * length + j, mask=j < length, other=0.0)))


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        moved = x.movedim(self.dim, -1).contiguous()
        length = moved.shape[-1]
        out = torch.empty(moved.shape[:-1], dtype=x.dtype, device=x.device)
        row_sum[(out.numel(),)](moved, out, length, BLOCK=triton.next_power_of_2(length), num_warps=2)
        return out.unsqueeze(self.dim)
