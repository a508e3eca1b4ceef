"""Small reductions for the interpreted GPU. The first argument names the program to run."""

import os
import sys

import torch
import triton
import triton.language as tl


@triton.jit
def row_sums(x, sums, rank, columns, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + row * columns + at, mask=at < columns, other=0.0)
    tl.store(sums + rank * tl.num_programs(0) + row, tl.sum(total))


@triton.jit
def double(x, y, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at, mask=at < n), mask=at < n)


@triton.jit
def valid_sums(x, lengths, sums, columns, BLOCK: tl.constexpr):
    """The CPU cannot emulate fp8 bits, so only a GPU can show that BLOCK must cover the length."""
    at = tl.arange(0, BLOCK)
    row = tl.program_id(0)
    bits = tl.load(x + row * columns + at, mask=at < tl.load(lengths + row), other=0)
    tl.store(sums + row, tl.sum((bits & 0x3F).to(tl.float8e5, bitcast=True).to(tl.float32)))


def sum_rows(rank=0):
    x = torch.randn(2, 500, device="cuda")
    sums = torch.zeros(3, 2, device="cuda")
    row_sums[(2,)](x, sums, rank, 500, BLOCK=512)
    torch.testing.assert_close(sums[rank], x.sum(1), rtol=1e-3, atol=1e-3)


def both():
    sum_rows(rank=2)
    x = torch.randn(2000, device="cuda")
    double[lambda meta: (triton.cdiv(2000, meta["BLOCK"]),)](x, torch.empty_like(x), 2000, BLOCK=16)


def short_lengths():
    x = torch.ones(4, 512, device="cuda", dtype=torch.uint8)
    lengths = torch.full((4,), 9, device="cuda", dtype=torch.int32)
    valid_sums[(4,)](x, lengths, torch.empty(4, device="cuda"), 512, BLOCK=512)


def ranks():
    torch.multiprocessing.spawn(sum_rows, nprocs=3)


def each_rank():
    for rank in range(3):
        sum_rows(rank)


if __name__ == "__main__":
    torch.use_deterministic_algorithms("DETERMINISTIC" in os.environ)
    globals()[sys.argv[1]]()
