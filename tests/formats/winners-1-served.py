"""The script of winners-1-served.json. Those keys hold line numbers, so this file never changes."""

import torch
import triton
import triton.language as tl

import tuner


@triton.jit
def copy(x, y, n, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + index, tl.load(x + index, index < n), index < n)


@triton.heuristics({"SEEN": lambda arguments: arguments["BLOCK"]})
@triton.jit
def guessed(x, y, n, BLOCK: tl.constexpr, SEEN: tl.constexpr):
    tl.static_assert(SEEN == BLOCK)
    copy(x, y, n, BLOCK)


@triton.autotune([triton.Config({"BLOCK": size}) for size in (64, 128)], ["n"])
@triton.jit
def listed(x, y, n, BLOCK: tl.constexpr):
    copy(x, y, n, BLOCK)


def grid(meta):
    return (triton.cdiv(meta["n"], meta["BLOCK"]),)


def host(x, y):
    block = tuner.param("BLOCK", [256], default=32)
    copy[(len(x) // block,)](x, y, len(x), block)


x, y = torch.zeros(4096, device="cuda"), torch.zeros(4096, device="cuda")
copy[grid](x, y, 4096, BLOCK=128)
copy[grid](x, x, 4096, BLOCK=128)
guessed[grid](x, y, 4096, BLOCK=128)
listed[grid](x, y, 4096)
host(x, y)
