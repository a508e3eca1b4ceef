"""Puts a kernel behind one of PyTorch's operators, as FlagGems does, and then launches others."""

import torch
import triton
import triton.language as tl


@triton.jit
def touch(x):
    tl.store(x, 1.0)


@triton.jit
def total(x, out, n, BLOCK: tl.constexpr):
    sums = tl.zeros([BLOCK], tl.float32)
    for start in range(0, n, BLOCK):
        sums += tl.load(x + start + tl.arange(0, BLOCK))
    tl.store(out, tl.sum(sums))


@triton.autotune([triton.Config({"FAULT": False}), triton.Config({"FAULT": True})], key=[])
@triton.jit
def listed(x, FAULT: tl.constexpr):
    tl.store(x, 2.0)


def isfinite(x):
    touch[(1,)](x.new_empty(1))
    return x - x == 0


torch.overriding_library = torch.library.Library(
    "aten", "IMPL"
)  # It outlives the script, as a library would.
torch.overriding_library.impl("isfinite", isfinite, "CPU")
x = torch.randn(4096, device="cuda")
out = torch.empty(1, device="cuda")
total[(1,)](x, out, len(x), BLOCK=16)
listed[(1,)](out)
