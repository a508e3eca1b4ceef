"""Ten kernels, each with one fault that people commit. Usage: python poor.py [NAME...]

They show whether `tuner explain` finds the fault. `launcher(name)(**changes)` runs one case with changes to
its configuration. `MENDED=True` edits the source so that the fault which `EDITS` names is gone.
"""

import sys

import torch
import triton
import triton.language as tl
from triton.language.extra import libdevice

N = 1 << 25
SIDE = 4096


@triton.jit
def doubles(x, y, MENDED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at).to(tl.float32 if MENDED else tl.float64)
    tl.store(y + at, value / (1 + tl.exp(-value)) + tl.sqrt(1 + tl.exp(value)))


@triton.jit
def product(a, b, c, side, WIDE: tl.constexpr, MENDED: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr):
    rows = tl.program_id(0) * TILE + tl.arange(0, TILE)[:, None]
    columns = tl.program_id(1) * TILE + tl.arange(0, TILE)[None, :]
    total = tl.zeros((TILE, TILE), tl.float32)
    for start in range(0, side, STEP):
        inner = start + tl.arange(0, STEP)
        left = tl.load(a + rows * side + inner[None, :])
        right = tl.load(b + columns * side + inner[:, None])
        if WIDE and not MENDED:
            left = left.to(tl.float32)
            right = right.to(tl.float32)
        total = tl.dot(left, right, total, input_precision="tf32" if MENDED or WIDE else "ieee")
    tl.store(c + rows * side + columns, total)


@triton.jit
def atomic_sum(x, total, MENDED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    if MENDED:
        tl.atomic_add(total, tl.sum(tl.load(x + at)), sem="relaxed")
    else:
        tl.atomic_add(total + at * 0, tl.load(x + at), sem="relaxed")


@triton.jit
def down_columns(x, y, side, MENDED: tl.constexpr, BLOCK: tl.constexpr):
    along = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    at = tl.program_id(0) * side + along if MENDED else along * side + tl.program_id(0)
    tl.store(y + at, 2 * tl.load(x + at))


@triton.jit
def one_at_a_time(x, y, side, MENDED: tl.constexpr):
    total = 0.0
    if MENDED:
        for start in range(0, side, 512):
            total += tl.sum(tl.load(x + tl.program_id(0) * side + start + tl.arange(0, 512)))
    else:
        for column in range(side):
            total += tl.load(x + tl.program_id(0) * side + column)
    tl.store(y + tl.program_id(0), total)


@triton.jit
def few_rows(x, y, width, MENDED: tl.constexpr, BLOCK: tl.constexpr):
    length = width // tl.num_programs(1)
    x += tl.program_id(0) * width + tl.program_id(1) * length
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, length, BLOCK):
        total += tl.load(x + start + tl.arange(0, BLOCK))
    tl.atomic_add(y + tl.program_id(0), tl.sum(total), sem="relaxed")


@triton.jit
def powers(x, y, MENDED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + at).to(tl.float32)
    if MENDED:
        result = value * value * value + libdevice.fast_sinf(value)
    else:
        result = libdevice.pow(value, 3.0) + libdevice.sin(value)
    tl.store(y + at, result)


@triton.jit
def double(x, y, MENDED: tl.constexpr, BLOCK: tl.constexpr):
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + at, 2 * tl.load(x + at))


def input_and_output(elements, dtype=torch.float32):
    x = torch.randn(elements, device="cuda", dtype=dtype)
    y = torch.zeros(elements, device="cuda", dtype=dtype)
    return x, y


def flat_grid(meta):
    return (N // meta["BLOCK"],)


def tile_grid(meta):
    return SIDE // meta["TILE"], SIDE // meta["TILE"]


def split_grid(meta):
    return 4, 128 if meta["MENDED"] else 1


def column_grid(meta):
    return SIDE, SIDE // meta["BLOCK"]


def product_case(dtype, widen, tile, warps):
    a = torch.randn(SIDE * SIDE, device="cuda", dtype=dtype)
    b = torch.randn(SIDE * SIDE, device="cuda", dtype=dtype)
    c = torch.zeros(SIDE * SIDE, device="cuda")
    return product[tile_grid], (a, b, c, SIDE, widen), {"TILE": tile, "STEP": 32, "num_warps": warps}


CASES = {
    "fp64": lambda: (doubles[flat_grid], input_and_output(N, torch.float16), {"BLOCK": 1024}),
    "upcast": lambda: product_case(torch.float16, widen=True, tile=128, warps=8),
    "ieee": lambda: product_case(torch.float32, widen=False, tile=128, warps=8),
    "atomics": lambda: (atomic_sum[flat_grid], input_and_output(N), {"BLOCK": 1024}),
    "columns": lambda: (down_columns[column_grid], (*input_and_output(SIDE * SIDE), SIDE), {"BLOCK": 1024}),
    "scalars": lambda: (one_at_a_time[SIDE,], (*input_and_output(SIDE * SIDE), SIDE), {}),
    "rows": lambda: (few_rows[split_grid], (*input_and_output(N), N // 4), {"BLOCK": 2048}),
    "powers": lambda: (powers[flat_grid], input_and_output(N, torch.float16), {"BLOCK": 1024}),
    "tiny": lambda: (double[flat_grid], input_and_output(N), {"BLOCK": 32}),
    "spills": lambda: product_case(torch.float16, widen=False, tile=256, warps=4),
}
"""For each case, a function that returns the kernel with its grid, the arguments and the configuration."""

EDITS = {
    "fp64": "fp64",
    "upcast": "widened_dot",
    "ieee": "exact_dot",
    "atomics": "repeated_atomic",
    "columns": "strided",
    "scalars": "narrow_loop",
    "rows": "few_programs",
    "powers": "transcendental",
}
"""The kind of finding that `MENDED=True` cures. The two other cases need only another configuration."""


def launcher(name):
    kernel, arguments, config = CASES[name]()
    return lambda **changes: kernel(*arguments, **{"MENDED": False, **config, **changes})


if __name__ == "__main__":
    for name in sys.argv[1:] or CASES:
        launcher(name)()
