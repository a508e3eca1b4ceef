"""Triton zeroes `total` on a key's first call, and on no other. Usage: SIZE [check]"""

import sys

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": size}) for size in (32, 256)], ["size"], reset_to_zero=["total"])
@triton.jit
def add_up(ones, total, size, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(total, tl.sum(tl.load(ones + index, index < size, other=0)))


size, totals = int(sys.argv[1]), []
ones = torch.ones(size, dtype=torch.int32, device="cuda")
for source in (ones, ones, ones.view(2, -1)):
    total = torch.full((1,), 7, dtype=torch.int32, device="cuda")
    add_up[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](source, total, size)
    totals.append(int(total))
    print(totals[-1])
assert "check" not in sys.argv or totals == [size, size + 7, size + 7]
