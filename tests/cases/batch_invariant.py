"""One fixed tiling gives a row the same bits in any batch, and torch is told to be deterministic.

Right: the script passes when served.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def sum_squares(x, out, columns, BLOCK: tl.constexpr):
    row, total = tl.program_id(0), tl.zeros([BLOCK], tl.float32)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        values = tl.load(x + row * columns + at, mask=at < columns, other=0.0)
        total += values * values
    tl.store(out + row, tl.sum(total))


def energies(x):
    out = torch.empty(len(x), device="cuda")
    sum_squares[(len(x),)](x, out, x.shape[1], BLOCK=256)
    return out


torch.use_deterministic_algorithms(True)
x = torch.randn(4096, 16384, device="cuda")
whole = energies(x)
torch.testing.assert_close(whole, x.square().sum(1), rtol=1e-4, atol=0)
assert torch.equal(energies(x[:32]), whole[:32]), "a row's bits depend on its batch"
