"""Launches as libraries do. Usage: callers.py SIZE [SIZE_OF_THE_LAST_DIRECT_LAUNCH]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def plain(x, n, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + at, tl.load(x + at, mask=at < n) + 1, mask=at < n)


@triton.heuristics({"SEEN": lambda arguments: arguments["BLOCK"]})
@triton.jit
def guessed(x, n, BLOCK: tl.constexpr, SEEN: tl.constexpr):
    tl.static_assert(SEEN == BLOCK)
    plain(x, n, BLOCK)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (16, 64, 1024)], ["n"])
@triton.jit
def listed(x, n, BLOCK: tl.constexpr):
    plain(x, n, BLOCK)


class View:
    def __init__(self, tensor):
        self.held, self.dtype, self.data_ptr = tensor, tensor.dtype, tensor.data_ptr


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


size, last = int(sys.argv[1]), int(sys.argv[-1])
x = torch.zeros(size, device="cuda")
binary = plain[grid](x, size, 128)
for length in (size, last):
    binary[triton.cdiv(length, 128), 1, 1](torch.zeros(length, device="cuda"), length, 128)
guessed[grid](View(x), size, BLOCK=128)
listed[grid](x, size)
