"""Model-written. The whole chain in one autotuned kernel over the flat tensor."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    configs=[triton.Config({"BLOCK_SIZE": b}, num_warps=w) for b, w in [(512, 4), (1024, 4), (4096, 8)]],
    key=["n_elements"],
)
@triton.jit
def fused_kernel(
    x_ptr,
    res_ptr,
    bias_ptr,
    out_ptr,
    n_elements,
    limit,
    HW: tl.constexpr,
    C: tl.constexpr,
    BLOCK_SIZE: tl.constexpr,
):
    offsets = tl.program_id(0) * BLOCK_SIZE + tl.arange(0, BLOCK_SIZE)
    mask = offsets < n_elements
    x = tl.load(x_ptr + offsets, mask=mask) + tl.load(bias_ptr + (offsets // HW) % C)
    y = x * tl.sigmoid(x) + tl.load(res_ptr + offsets, mask=mask)
    tl.store(out_ptr + offsets, tl.minimum(tl.maximum(y, -limit), limit), mask=mask)


class ModelNew(nn.Module):
    def __init__(self, channels, limit):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))
        self.limit = limit

    def forward(self, x, residual):
        x, residual = x.contiguous(), residual.contiguous()
        out = torch.empty_like(x)
        n = x.numel()
        fused_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK_SIZE"]),)](
            x, residual, self.bias, out, n, self.limit, x.shape[2] * x.shape[3], x.shape[1]
        )
        return out
