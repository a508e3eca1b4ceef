"""Model-written. Computes each row's loss in one program and averages the losses with torch."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def cross_entropy_kernel(logits_ptr, targets_ptr, loss_ptr, n_classes, BLOCK_SIZE: tl.constexpr):
    row = tl.program_id(0)
    row_ptr = logits_ptr + row * n_classes
    cols = tl.arange(0, BLOCK_SIZE)
    logits = tl.load(row_ptr + cols, mask=cols < n_classes, other=-float("inf"))
    top = tl.max(logits, axis=0)
    lse = top + tl.log(tl.sum(tl.exp(logits - top), axis=0))
    tl.store(loss_ptr + row, lse - tl.load(row_ptr + tl.load(targets_ptr + row)))


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, predictions, targets):
        predictions = predictions.contiguous()
        rows, classes = predictions.shape
        losses = torch.empty(rows, device=predictions.device, dtype=torch.float32)
        cross_entropy_kernel[(rows,)](
            predictions, targets, losses, classes, BLOCK_SIZE=triton.next_power_of_2(classes), num_warps=16
        )
        return losses.mean()
