"""Model-written. Persistent softmax in base 2, each program looping over rows."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def persistent_softmax(src, dst, rows, cols, BLOCK: tl.constexpr):
    lane = tl.arange(0, BLOCK)
    valid = lane < cols
    for r in tl.range(tl.program_id(0), rows, tl.num_programs(0)):
        z = tl.load(src + r * cols + lane, mask=valid, other=0.0) * 1.4426950408889634
        p = tl.exp2(z - tl.max(z, 0))
        tl.store(dst + r * cols + lane, p * (1.0 / tl.sum(p, 0)), mask=valid)


class ModelNew(nn.Module):
    def forward(self, x):
        x = x.contiguous()
        rows, cols = x.shape
        out = torch.empty_like(x)
        persistent_softmax[(min(rows, 528),)](
            x, out, rows, cols, BLOCK=triton.next_power_of_2(cols), num_warps=8
        )
        return out
