"""Model-written. One program per output element, gathering its column with a strided load."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def column_sum_kernel(x_ptr, out_ptr, dim1, dim2, BLOCK_SIZE: tl.constexpr):
    pid = tl.program_id(0)
    batch = pid // dim2
    col = pid % dim2
    rows = tl.arange(0, BLOCK_SIZE)
    values = tl.load(x_ptr + batch * dim1 * dim2 + rows * dim2 + col, mask=rows < dim1, other=0.0)
    tl.store(out_ptr + pid, tl.sum(values, axis=0))


class ModelNew(nn.Module):
    def __init__(self, dim: int):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        if self.dim != 1 or x.dim() != 3:
            return torch.sum(x, dim=self.dim, keepdim=True)
        x = x.contiguous()
        b, d1, d2 = x.shape
        out = torch.empty((b, 1, d2), device=x.device, dtype=x.dtype)
        column_sum_kernel[(b * d2,)](x, out, d1, d2, BLOCK_SIZE=triton.next_power_of_2(d1))
        return out
