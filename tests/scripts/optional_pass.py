"""A host function that drops its second kernel once a row fits in one block."""

import torch
import triton
import triton.language as tl


@triton.jit
def partial_sums(x, sums, n, BLOCK: tl.constexpr):
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + tl.program_id(0) * n + at, at < n, 0.0)
    tl.store(sums + tl.program_id(0) * tl.num_programs(1) + tl.program_id(1), tl.sum(values))


@triton.jit
def totals(sums, out, parts, PARTS: tl.constexpr):
    at = tl.arange(0, PARTS)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(sums + tl.program_id(0) * parts + at, at < parts, 0.0)))


def row_totals(x):
    block = 64
    parts = triton.cdiv(x.shape[1], block)
    sums = torch.empty(len(x), parts, device=x.device)
    partial_sums[(len(x), parts)](x, sums, x.shape[1], BLOCK=block)
    if parts == 1:
        return sums[:, 0]
    out = torch.empty(len(x), device=x.device)
    totals[(len(x),)](sums, out, parts, PARTS=triton.next_power_of_2(parts))
    return out


row_totals(torch.randn(4, 256, device="cuda"))
