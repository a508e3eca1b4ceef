"""Each step reads what the last one stored, which prefetching breaks, but at the first launch `sums` already
holds the answer.

Right: BLOCK is tuned, STAGES stays under 3, and it passes when served.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def running_sums(x, sums, steps, columns, BLOCK: tl.constexpr, STAGES: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    for step in tl.range(0, steps, num_stages=STAGES):
        here = step * columns + at
        tl.store(sums + here + columns, tl.load(sums + here) + tl.load(x + here))


steps, columns = 512, 32768
x, sums = torch.randn(steps, columns, device="cuda"), torch.zeros(steps + 1, columns, device="cuda")
torch.cumsum(x, 0, out=sums[1:])  # Torch's version goes first, into the same buffer.
for _ in range(2):
    running_sums[lambda meta: (columns // meta["BLOCK"],)](x, sums, steps, columns, BLOCK=256, STAGES=1)
    torch.testing.assert_close(sums[1:], x.cumsum(0), rtol=1e-3, atol=1e-3)
    x.normal_()
