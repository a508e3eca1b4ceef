"""One launch for each loop count on the command line."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def repeat_sine(values, steps, BLOCK: tl.constexpr):
    pointers = values + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tile = tl.load(pointers)
    for _ in range(steps):
        tile = tl.sin(tile)
    tl.store(pointers, tile)


values = torch.rand(2**20, device="cuda")
for steps in map(int, sys.argv[1:]):
    repeat_sine[(len(values) // 512,)](values, steps, BLOCK=512)
