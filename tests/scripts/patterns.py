"""Access patterns and tiles whose cost is not what their shapes suggest."""

import torch
import triton
import triton.language as tl


@triton.jit
def resample(x, y, flow, scale, DISPLACED: tl.constexpr):
    at = tl.program_id(0) * 256 + tl.arange(0, 256)
    source = at * scale
    if DISPLACED:
        source += tl.load(flow + at)
    tl.store(y + at, tl.load(x + tl.floor(source).to(tl.int32)))


@triton.jit
def longest_row(x, y, ends):
    rows = tl.program_id(0) * 64 + tl.arange(0, 64)
    total = tl.zeros((64,), tl.float32)
    for column in range(tl.max(tl.load(ends + rows))):
        total += tl.load(x + rows * 128 + column)
    tl.store(y + rows, total)


@triton.jit
def masked_copy(x, y, count):
    at = tl.program_id(0) * 512 + tl.arange(0, 512)
    tl.store(y + at, tl.load(x + at, mask=at < count), mask=at < count)


@triton.jit
def pairs_add(x, y):
    at = tl.program_id(0) * 128 + tl.arange(0, 128)
    tl.atomic_add(y + at // 2, tl.load(x + at), sem="relaxed")


@triton.jit
def columns(x, y):
    rows = tl.arange(0, 512)
    column = tl.load(x + rows * 2048 + tl.program_id(0), mask=rows < 300, other=0)
    tl.store(y + tl.program_id(0), tl.sum(column))


@triton.jit
def either_store(x, y):
    if tl.program_id(0) % 2:
        tl.store(y + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :], 1.0)
    else:
        tl.store(x + tl.arange(0, 16), 2.0)


@triton.jit
def rotated(x, y, steps):
    at, total = tl.arange(0, 128), tl.zeros((128,), tl.float32)
    for step in range(steps):
        total += tl.sin(tl.load(x + step * 128 + at))
    tl.store(y + at, total)


@triton.jit
def distances(x, y, out, depth):
    rows = tl.program_id(0) * 8 + tl.arange(0, 8)[:, None, None]
    others, steps = tl.arange(0, 16)[None, :, None], tl.arange(0, 8)[None, None, :]
    total = tl.zeros((8, 16, 1), tl.float32)
    for start in range(0, depth, 8):
        left, right = tl.load(x + rows * depth + start + steps), tl.load(y + (start + steps) * 16 + others)
        total += tl.sum(tl.abs(left - right), 2, keep_dims=True)
    tl.store(out + rows * 16 + others, total)


x, y, z = (torch.randn(2**20, device="cuda") for _ in range(3))
ends = torch.full((64, 64), 10, dtype=torch.int32, device="cuda")
ends[:, 20] = 100
resample[(1024,)](x, y, z, 0.5, DISPLACED=False)
longest_row[(64,)](x, y, ends)
masked_copy[(2,)](x, y, 1000)
pairs_add[(8,)](x, y)
columns[(2048,)](x, y)
either_store[(4,)](x, y)
rotated[(1,)](x, y, 100)
distances[(256,)](x, y, z, 256)
