"""Sums bags of one length. Each argument is `length:calls`. A block under 32 is wrong for a length of 3."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def bag_sums(x, lengths, out, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    length = tl.load(lengths + tl.program_id(0))
    for start in range(0, length, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + at, mask=at < length, other=0.0)
    tl.store(out + tl.program_id(0), tl.sum(total) + ((length == 3) & (BLOCK < 32)))


x = torch.rand(1024, device="cuda")
out = torch.empty(4, device="cuda")
for phase in sys.argv[1:]:
    length, calls = map(int, phase.split(":"))
    lengths = torch.full((4,), length, device="cuda")
    for _ in range(calls):
        bag_sums[(4,)](x, lengths, out, BLOCK=32)
