"""A histogram with an atomic for each element. It adds to the counts that it is given."""

import torch
import triton
import triton.language as tl


@triton.jit
def histogram(x, counts, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.atomic_add(counts + tl.load(x + at, mask=at < n, other=0), 1, mask=at < n)


def count(x, counts):
    n = x.numel()
    histogram[(triton.cdiv(n, 1024),)](x, counts, n, BLOCK=1024)


x = torch.randint(16, (2**22,), device="cuda", dtype=torch.int32)
count(x, counts := x.new_zeros(16))
torch.testing.assert_close(counts, x.bincount().int())
