"""Model-written. Writes the log-softmax with a three-pass Triton kernel and hands it to torch's NLL loss."""

import torch
import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def log_softmax_kernel(x_ptr, y_ptr, n, BLOCK: tl.constexpr):
    x_ptr += tl.program_id(0) * n
    y_ptr += tl.program_id(0) * n
    offs = tl.arange(0, BLOCK)

    maxes = tl.full([BLOCK], float("-inf"), tl.float32)
    for j in range(0, n, BLOCK):
        maxes = tl.maximum(maxes, tl.load(x_ptr + j + offs, mask=j + offs < n, other=float("-inf")))
    row_max = tl.max(maxes, 0)

    sums = tl.zeros([BLOCK], tl.float32)
    for j in range(0, n, BLOCK):
        sums += tl.exp(tl.load(x_ptr + j + offs, mask=j + offs < n, other=float("-inf")) - row_max)
    shift = row_max + tl.log(tl.sum(sums, 0))

    for j in range(0, n, BLOCK):
        x = tl.load(x_ptr + j + offs, mask=j + offs < n)
        tl.store(y_ptr + j + offs, x - shift, mask=j + offs < n)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, predictions, targets):
        predictions = predictions.contiguous()
        log_probs = torch.empty_like(predictions)
        log_softmax_kernel[(predictions.size(0),)](predictions, log_probs, predictions.size(1), BLOCK=512)
        return F.nll_loss(log_probs, targets)
