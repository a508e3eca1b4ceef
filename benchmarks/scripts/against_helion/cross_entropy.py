"""The cross entropy of each row of float32 logits. Usage: python cross_entropy.py ROWS CLASSES"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def cross_entropy(logits, labels, losses, N, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    row_logits = logits + row.to(tl.int64) * N
    peak = -float("inf")
    total = 0.0
    for start in range(0, N, BLOCK):
        columns = start + tl.arange(0, BLOCK)
        values = tl.load(row_logits + columns, mask=columns < N, other=-float("inf"))
        new_peak = tl.maximum(peak, tl.max(values))
        total = total * tl.exp(peak - new_peak) + tl.sum(tl.exp(values - new_peak))
        peak = new_peak
    label_logit = tl.load(row_logits + tl.load(labels + row))
    tl.store(losses + row, peak + tl.log(total) - label_logit)


def run(logits, labels):
    M, N = logits.shape
    losses = logits.new_empty(M)
    cross_entropy[lambda config: (M,)](logits, labels, losses, N, BLOCK=4096, num_warps=8)
    return losses


def reference(logits, labels):
    return torch.nn.functional.cross_entropy(logits, labels, reduction="none")


def make_inputs(M, N):
    return torch.randn(M, N, device="cuda"), torch.randint(N, (M,), device="cuda")


if __name__ == "__main__":
    run(*make_inputs(*map(int, sys.argv[1:])))
