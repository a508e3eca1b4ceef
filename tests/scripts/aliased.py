"""Reverses rows out of place and in place, which needs the whole row in one block. Usage: ROWS [check]"""

import sys

import torch
import triton
import triton.language as tl

WIDTH = 8192


@triton.jit
def reverse(source, target, width, BLOCK: tl.constexpr):
    base = tl.program_id(0) * width
    for first in range(0, width, BLOCK):
        column = first + tl.arange(0, BLOCK)
        tile = tl.load(source + base + width - 1 - column, column < width)
        tl.debug_barrier()
        tl.store(target + base + column, tile, column < width)


rows = torch.randn(int(sys.argv[1]), WIDTH, device="cuda")
for target in (torch.empty_like(rows), rows) * 2:
    wanted = rows.flip(1)
    reverse[(len(rows),)](rows, target, WIDTH, BLOCK=WIDTH, num_warps=1)
    assert torch.equal(target, wanted)
