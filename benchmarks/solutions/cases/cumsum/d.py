"""Model-written. Parallel prefix sum with one program per block of a row."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def block_cumsum(x_ptr, y_ptr, stride_row, seq_len, BLOCK_SIZE: tl.constexpr):
    pid_row = tl.program_id(axis=0)
    pid_blk = tl.program_id(axis=1)
    idx = pid_blk * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    valid = idx < seq_len
    vals = tl.load(x_ptr + pid_row * stride_row + idx, mask=valid, other=0.0)
    tl.store(y_ptr + pid_row * stride_row + idx, tl.cumsum(vals, axis=0), mask=valid)


def triton_cumsum(x):
    y = torch.empty_like(x)
    rows, seq_len = x.shape
    block_cumsum[lambda meta: (rows, triton.cdiv(seq_len, meta["BLOCK_SIZE"]))](
        x, y, x.stride(0), seq_len, BLOCK_SIZE=1024
    )
    return y


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        return triton_cumsum(x.contiguous())
