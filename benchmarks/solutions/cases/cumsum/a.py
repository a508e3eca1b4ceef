"""Model-written. Scans blocks locally, scans their totals with torch, then adds the offsets."""

import torch
import torch.nn as nn
import triton
import triton.language as tl

BLOCK_SIZE = 512


@triton.jit
def local_scan_kernel(x_ptr, out_ptr, totals_ptr, n_cols, n_blocks, BLOCK_SIZE: tl.constexpr):
    block, row = tl.program_id(0), tl.program_id(1)
    cols = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    x = tl.load(x_ptr + row * n_cols + cols, mask=cols < n_cols, other=0.0)
    tl.store(out_ptr + row * n_cols + cols, tl.cumsum(x, 0), mask=cols < n_cols)
    tl.store(totals_ptr + row * n_blocks + block, tl.sum(x, 0))


@triton.jit
def add_offsets_kernel(out_ptr, prefix_ptr, n_cols, n_blocks, BLOCK_SIZE: tl.constexpr):
    block, row = tl.program_id(0), tl.program_id(1)
    if block > 0:
        cols = block * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
        offset = tl.load(prefix_ptr + row * n_blocks + block - 1)
        ptrs = out_ptr + row * n_cols + cols
        tl.store(ptrs, tl.load(ptrs, mask=cols < n_cols) + offset, mask=cols < n_cols)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        x = x.contiguous()
        n_rows, n_cols = x.shape
        n_blocks = triton.cdiv(n_cols, BLOCK_SIZE)
        out = torch.empty_like(x)
        totals = torch.empty(n_rows, n_blocks, device=x.device, dtype=x.dtype)
        local_scan_kernel[(n_blocks, n_rows)](x, out, totals, n_cols, n_blocks, BLOCK_SIZE)
        add_offsets_kernel[(n_blocks, n_rows)](out, totals.cumsum(1), n_cols, n_blocks, BLOCK_SIZE)
        return out
