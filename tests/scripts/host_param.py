"""A sum in two passes, whose block size sets a grid and a buffer. It drops what no whole block covers."""

import sys

import torch
import triton
import triton.language as tl

import tuner


@triton.jit
def partial_sums(x, sums, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(sums + tl.program_id(0), tl.sum(tl.load(x + at, mask=at < n, other=0)))


def total(x):
    assert x.is_cuda
    block = tuner.param("BLOCK", [100, 4096], default=32)
    sums = torch.empty(len(x) // block, device="cuda")
    partial_sums[(len(sums),)](x, sums, len(x), block, num_warps=tuner.param("WARPS", [4, 8], default=4))
    last = min(triton.next_power_of_2(len(sums)), 1024)
    rest = torch.empty(triton.cdiv(len(sums), last), device=x.device)
    partial_sums[(len(rest),)](sums, rest, len(sums), last)
    return rest.sum()


data = torch.rand(int(sys.argv[1]), device="cuda")
for _ in range(2):
    total(data)
