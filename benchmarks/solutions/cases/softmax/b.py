"""Model-written. Tiled softmax on a two-dimensional grid for more parallelism."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def tiled_softmax_kernel(x_ptr, out_ptr, n_cols, TILE: tl.constexpr):
    row_idx = tl.program_id(0)
    tile_idx = tl.program_id(1)
    col = tile_idx * TILE + tl.arange(0, TILE)
    in_range = col < n_cols
    vals = tl.load(x_ptr + row_idx * n_cols + col, mask=in_range, other=-1e30)
    # Subtract the maximum for numerical stability
    vals = tl.exp(vals - tl.max(vals, axis=0))
    tl.store(out_ptr + row_idx * n_cols + col, vals / tl.sum(vals, axis=0), mask=in_range)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.tile = 1024

    def forward(self, x):
        out = torch.empty_like(x)
        grid = (x.size(0), triton.cdiv(x.size(1), self.tile))
        tiled_softmax_kernel[grid](x, out, x.size(1), TILE=self.tile)
        return out
