"""With SPLIT = 1 each sum has one writer, so runs repeat to the bit, and torch is told to be deterministic.

Right: the script passes when served.
"""

import torch
import triton
import triton.language as tl


@triton.jit
def project(x, weights, out, depth, BLOCK: tl.constexpr, SPLIT: tl.constexpr):
    row, total = tl.program_id(0), tl.zeros([BLOCK], tl.float32)
    for start in range(tl.program_id(1) * BLOCK, depth, SPLIT * BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + at, mask=at < depth, other=0.0) * tl.load(
            weights + row * depth + at, mask=at < depth, other=0.0
        )
    tl.atomic_add(out + row, tl.sum(total), sem="relaxed")


def projected(x, weights):
    out = torch.zeros(len(weights), device="cuda")
    project[lambda meta: (len(weights), meta["SPLIT"])](x, weights, out, len(x), BLOCK=2048, SPLIT=1)
    return out


torch.use_deterministic_algorithms(True)
depth = 1 << 20
x, weights = torch.randn(depth, device="cuda"), torch.randn(16, depth, device="cuda")
first = projected(x, weights)
torch.testing.assert_close(first, (x * weights).sum(1), rtol=1e-3, atol=0.05)
assert all(torch.equal(projected(x, weights), first) for _ in range(30)), "the bits differ from run to run"
