"""Model-written. Gathers the targets' scores and averages them in a single program."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def nll_mean(scores, labels, result, n, n_classes, BLOCK: tl.constexpr):
    total = tl.zeros((BLOCK,), dtype=tl.float32)
    for first in range(0, n, BLOCK):
        i = first + tl.arange(0, BLOCK)
        label = tl.load(labels + i, mask=i < n, other=0)
        total -= tl.load(scores + i * n_classes + label, mask=i < n, other=0.0)
    tl.store(result, tl.sum(total) / n)


class ModelNew(nn.Module):
    def forward(self, predictions, targets):
        result = torch.empty(1, device=predictions.device)
        nll_mean[(1,)](predictions.contiguous(), targets, result, *predictions.shape, BLOCK=1024)
        return result.squeeze(0)
