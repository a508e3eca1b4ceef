"""Model-written. Uses torch for the matmul and a fast sigmoid form of GELU in a fused epilogue."""

import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def bias_act_kernel(y_ptr, b_ptr, n_cols, scale, BLOCK_SIZE: tl.constexpr):
    cols = tl.program_id(1) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = cols < n_cols
    ptrs = y_ptr + tl.program_id(0) * n_cols + cols
    y = tl.load(ptrs, mask=mask) + tl.load(b_ptr + cols, mask=mask)
    tl.store(ptrs, y * tl.sigmoid(1.702 * y) * scale, mask=mask)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, scale):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = scale

    def forward(self, x):
        y = F.linear(x, self.linear.weight)
        rows, cols = y.shape
        bias_act_kernel[(rows, triton.cdiv(cols, 1024))](
            y, self.linear.bias, cols, self.scale, BLOCK_SIZE=1024
        )
        return y
