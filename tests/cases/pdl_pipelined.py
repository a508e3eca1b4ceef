"""A dependent launch waits inside its loop, and pipelining loads before that wait. Alone, any num_stages is
right.

Right: the script passes when served.
"""

import torch
import triton
import triton.language as tl
from triton.language.extra.cuda import gdc_launch_dependents, gdc_wait


@triton.jit
def settle(x, hidden, rounds):
    gdc_launch_dependents()
    at = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    goal, value = tl.load(x + at).to(tl.float32), tl.zeros([1024], tl.float32)
    for _ in range(rounds):
        value = 0.5 * (value + goal)
    tl.store(hidden + at, value)


@triton.jit
def project(hidden, weights, out, depth, width, BLOCK_K: tl.constexpr):
    rows, columns, total = (
        tl.arange(0, 16)[:, None],
        tl.program_id(0) * 64 + tl.arange(0, 64),
        tl.zeros([16, 64], tl.float32),
    )
    for start in range(0, depth, BLOCK_K):
        k = start + tl.arange(0, BLOCK_K)
        gdc_wait()
        total = tl.dot(
            tl.load(hidden + rows * depth + k), tl.load(weights + k[:, None] * width + columns), total
        )
    tl.store(out + rows * width + columns, total)


depth, width = 4096, 4096
x, hidden, weights = (
    torch.randn(shape, device="cuda").half() for shape in [(16, depth), (16, depth), (depth, width)]
)
out = torch.empty(16, width, device="cuda")
for _ in range(5):
    settle[(x.numel() // 1024,)](x.normal_(), hidden, 50000)
    project[(width // 64,)](hidden, weights, out, depth, width, BLOCK_K=64, num_stages=1, launch_pdl=True)
    torch.testing.assert_close(out, x.float() @ weights.float(), rtol=1e-2, atol=0.1)
