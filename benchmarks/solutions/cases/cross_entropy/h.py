"""Model-written. Fused cross entropy that picks the target's logit with a comparison."""

import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def fused_ce_kernel(pred_ptr, target_ptr, out_ptr, stride, num_classes, BLOCK_C: tl.constexpr):
    b = tl.program_id(0)
    c = tl.arange(0, BLOCK_C)
    x = tl.load(pred_ptr + b * stride + c, mask=c < num_classes, other=-1e9)
    x -= tl.max(x, 0)
    picked = tl.sum(tl.where(c == tl.load(target_ptr + b), x, 0.0), 0)
    tl.store(out_ptr + b, tl.log(tl.sum(tl.exp(x), 0)) - picked)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, predictions, targets):
        batch, num_classes = predictions.shape
        out = predictions.new_empty(batch)
        fused_ce_kernel[(batch,)](
            predictions, targets, out, predictions.stride(0), num_classes, BLOCK_C=8192, num_warps=8
        )
        return out.sum() / batch
