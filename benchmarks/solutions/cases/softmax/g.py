"""Model-written. Takes the row maximum and sum from torch, and the exponential from a Triton kernel."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def shifted_exp_kernel(x_ptr, max_ptr, out_ptr, n_elements, n_cols, BLOCK_SIZE: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = offsets < n_elements
    x = tl.load(x_ptr + offsets, mask=mask)
    row_max = tl.load(max_ptr + offsets // n_cols, mask=mask)
    tl.store(out_ptr + offsets, tl.exp(x - row_max), mask=mask)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        x = x.contiguous()
        row_max = x.amax(dim=1)
        out = torch.empty_like(x)
        n = x.numel()
        shifted_exp_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK_SIZE"]),)](
            x, row_max, out, n, x.size(1), BLOCK_SIZE=1024
        )
        return out / out.sum(dim=1, keepdim=True)
