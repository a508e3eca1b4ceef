"""A library with poor configurations, whose kernels use the module `picks` if there is one.

Usage: shipping.py SIZE
"""

import sys
from importlib.util import find_spec

import torch
import triton
import triton.language as tl

if find_spec("picks"):
    from picks import tuned
else:

    def tuned(kernel):
        return kernel


STEP = tl.constexpr(1)


@triton.jit
def increment(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < n) + STEP, mask=at < n)


@tuned
@triton.jit
def plain(x, n, BLOCK: tl.constexpr):
    increment(x, n, BLOCK)


@tuned
@triton.autotune([triton.Config({"BLOCK": 16})], ["n"])
@triton.heuristics({"SEEN": lambda arguments: arguments["BLOCK"]})
@triton.jit
def listed(x, n, BLOCK: tl.constexpr, SEEN: tl.constexpr):
    tl.static_assert(SEEN == BLOCK)
    increment(x, n, BLOCK)


def launch(size, dtype=torch.float32):
    x = torch.zeros(size, device="cuda", dtype=dtype)
    binary = plain[(triton.cdiv(size, 16),)](x, size, 16, num_warps=1)
    listed[lambda meta: (triton.cdiv(size, meta["BLOCK"]),)](x, size)
    return x, binary


if __name__ == "__main__":
    launch(int(sys.argv[1]))
