"""A library of five Triton kernels, with the configurations that their author might first have written."""

import torch
import triton
import triton.language as tl

from .picks import tuned


@tuned
@triton.jit
def swiglu_kernel(gate, up, out, size, BLOCK: tl.constexpr):
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    inside = offsets < size
    gates = tl.load(gate + offsets, mask=inside).to(tl.float32)
    tl.store(out + offsets, gates * tl.sigmoid(gates) * tl.load(up + offsets, mask=inside), mask=inside)


def swiglu(gate, up):
    out = torch.empty_like(gate)
    swiglu_kernel[(triton.cdiv(gate.numel(), 256),)](gate, up, out, gate.numel(), BLOCK=256)
    return out


@tuned
@triton.jit
def rms_norm_kernel(x, y, columns, BLOCK: tl.constexpr):
    start = tl.program_id(0) * columns
    squares = tl.zeros((BLOCK,), tl.float32)
    for first in range(0, columns, BLOCK):
        column = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + column, mask=column < columns, other=0.0).to(tl.float32)
        squares += values * values
    scale = tl.rsqrt(tl.sum(squares, 0) / columns + 1e-6)
    for first in range(0, columns, BLOCK):
        column = first + tl.arange(0, BLOCK)
        values = tl.load(x + start + column, mask=column < columns)
        tl.store(y + start + column, values * scale, mask=column < columns)


def rms_norm(x):
    y = torch.empty_like(x)
    rms_norm_kernel[(x.shape[0],)](x, y, x.shape[1], BLOCK=256)
    return y


@tuned
@triton.jit
def transpose_kernel(x, y, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    column = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    inside = (row < rows) & (column < columns)
    tl.store(y + column * rows + row, tl.load(x + row * columns + column, mask=inside), mask=inside)


def transpose(x):
    rows, columns = x.shape
    y = x.new_empty(columns, rows)
    grid = (triton.cdiv(rows, 32), triton.cdiv(columns, 32))
    transpose_kernel[grid](x, y, rows, columns, ROWS=32, COLUMNS=32)
    return y


@tuned
@triton.heuristics({"IS_EVEN": lambda arguments: arguments["rows"] % arguments["ROWS"] == 0})
@triton.jit
def column_max_kernel(x, y, rows, columns, ROWS: tl.constexpr, COLUMNS: tl.constexpr, IS_EVEN: tl.constexpr):
    column = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)
    largest = tl.full((ROWS, COLUMNS), -float("inf"), tl.float32)
    for first in range(0, rows, ROWS):
        row = first + tl.arange(0, ROWS)[:, None]
        inside = column[None, :] < columns
        if not IS_EVEN:
            inside = inside & (row < rows)
        largest = tl.maximum(largest, tl.load(x + row * columns + column, mask=inside, other=-float("inf")))
    tl.store(y + column, tl.max(largest, 0), mask=column < columns)


def column_max(x):
    rows, columns = x.shape
    y = x.new_empty(columns)
    column_max_kernel[lambda meta: (triton.cdiv(columns, meta["COLUMNS"]),)](
        x, y, rows, columns, ROWS=32, COLUMNS=64
    )
    return y


@tuned
@triton.autotune(
    [
        triton.Config({"BLOCK_M": 64, "BLOCK_N": 64, "BLOCK_K": 32}),
        triton.Config({"BLOCK_M": 128, "BLOCK_N": 64, "BLOCK_K": 32}),
    ],
    key=["M", "N", "K"],
)
@triton.jit
def matmul_kernel(a, b, c, M, N, K, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr):
    row = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    column = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for first in range(0, K, BLOCK_K):
        depth = first + tl.arange(0, BLOCK_K)
        left = tl.load(a + row * K + depth[None, :], mask=(row < M) & (depth[None, :] < K), other=0.0)
        right = tl.load(b + depth[:, None] * N + column, mask=(depth[:, None] < K) & (column < N), other=0.0)
        total = tl.dot(left, right, total)
    tl.store(c + row * N + column, total, mask=(row < M) & (column < N))


def matmul(a, b):
    (M, K), N = a.shape, b.shape[1]
    c = a.new_empty(M, N)

    def grid(meta):
        return triton.cdiv(M, meta["BLOCK_M"]), triton.cdiv(N, meta["BLOCK_N"])

    matmul_kernel[grid](a, b, c, M, N, K)
    return c
