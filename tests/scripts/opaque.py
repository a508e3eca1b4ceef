"""Kernels whose constant A touches the same memory at any value, or whose addresses cannot be seen."""

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

N = 2**18


@triton.jit
def interleaves(x, y, A: tl.constexpr):
    base, at = tl.program_id(0) * A, tl.arange(0, A)
    tl.store(y + base + (at % 2) * (A // 2) + at // 2, tl.load(x + base + at))


@triton.jit
def seeds_each_program(x, y, A: tl.constexpr):
    at = tl.program_id(0) * A + tl.arange(0, A)
    tl.store(y + at, tl.load(x + at) * (tl.rand(tl.program_id(0), tl.arange(0, A)) > 0.5))


@triton.jit
def seeds_each_element(x, y, A: tl.constexpr):
    at = tl.program_id(0) * A + tl.arange(0, A)
    tl.store(y + at, tl.load(x + at) * tl.randn(7, at))


@triton.jit
def scales_each_block(x, y, A: tl.constexpr):
    at = tl.program_id(0) * A + tl.arange(0, A)
    tl.store(y + at, tl.load(x + at) / tl.max(tl.load(x + at)))


@triton.jit
def sorts_each_block(x, y, A: tl.constexpr):
    at = tl.program_id(0) * A + tl.arange(0, A)
    tl.store(y + at, tl.sort(tl.load(x + at)))


@triton.jit
def calls_a_library(x, y, A: tl.constexpr):
    at = tl.program_id(0) * A + tl.arange(0, A)
    tl.store(y + at, libdevice.lgamma(libdevice.tanh(tl.load(x + at))))


@triton.jit
def sums(x, y, A: tl.constexpr):
    tl.atomic_add(y, tl.sum(tl.load(x + tl.program_id(0) * A + tl.arange(0, A))))


@triton.jit
def sums_maxima(x, y, A: tl.constexpr):
    tl.atomic_add(y, tl.max(tl.load(x + tl.program_id(0) * A + tl.arange(0, A))))


@triton.jit
def scans_rows(x, y, A: tl.constexpr):
    total = 0.0
    for start in range(0, 1024, A):
        at = tl.program_id(0) * 1024 + start + tl.arange(0, A)
        tl.store(y + at, total + tl.cumsum(tl.load(x + at)))
        total += tl.sum(tl.load(x + at))


@triton.jit
def branches(x, y, A: tl.constexpr):
    at = tl.arange(0, A)
    values = tl.load(x + tl.program_id(0) * 1024 + at, mask=at < 1024)
    if tl.load(x + tl.program_id(0)) > 0.5:
        values *= 0.5
    tl.store(y + tl.program_id(0) * 1024 + at, values, mask=at < 1024)


@triton.jit
def locks(x, y, lock, A: tl.constexpr):
    at, group = tl.arange(0, 1024), tl.program_id(0) % A
    while tl.atomic_cas(lock + group, 0, 1) == 1:
        pass
    total = tl.load(y + group * 1024 + at) + tl.load(x + tl.program_id(0) * 1024 + at)
    tl.store(y + group * 1024 + at, total)
    tl.debug_barrier()
    tl.atomic_xchg(lock + group, 0)


@triton.jit
def scatters_rows(x, y, rows, A: tl.constexpr):
    at = tl.arange(0, A)
    row = tl.load(x + tl.program_id(0) * 1024 + at, mask=at < 1024)
    tl.store(y + tl.load(rows + tl.program_id(0)) * 1024 + at, row, mask=at < 1024)


x, y = torch.rand(N, device="cuda"), torch.zeros(N, device="cuda")
BY_BLOCK = interleaves, seeds_each_program, seeds_each_element, scales_each_block, sorts_each_block
for kernel in (*BY_BLOCK, calls_a_library, sums, sums_maxima):
    kernel[lambda meta: (N // meta["A"],)](x, y, A=64)
scans_rows[(256,)](x, y, A=256)
branches[(256,)](x, y, A=1024)
locks[(256,)](x, y, torch.zeros(256, dtype=torch.int32, device="cuda"), A=16)
scatters_rows[(256,)](x, y, torch.randperm(256, device="cuda"), A=1024)
