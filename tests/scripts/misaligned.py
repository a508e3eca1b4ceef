"""One shape at an aligned and at an unaligned address, twice over. Usage: SIZE_IN_64S [check]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def negate(source, target, size, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(target + index, -tl.load(source + index, index < size), index < size)


size = 64 * int(sys.argv[1])
storage = torch.randn(size + 3, device="cuda")
for offset in (0, 3, 0, 3):
    source, target = storage[offset : offset + size], torch.empty(size, device="cuda")
    negate[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](source, target, size, BLOCK=32, num_warps=1)
    assert torch.equal(target, -source)
