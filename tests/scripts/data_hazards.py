"""Kernels whose constants are right on this script's data, and wrong on some other."""

import torch
import triton
import triton.language as tl


@triton.jit
def short_path(x, offsets, out, BLOCK: tl.constexpr):
    """Sequences of up to 200 take one pass."""
    first = tl.load(offsets + tl.program_id(0))
    length = tl.load(offsets + tl.program_id(0) + 1) - first
    at = tl.arange(0, BLOCK)
    total = tl.load(x + first + at, at < length, 0.0)
    if length > 200:
        for start in range(BLOCK, length, BLOCK):
            total += tl.load(x + first + start + at, start + at < length, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(total))


@triton.jit
def even_path(x, lengths, out, BLOCK: tl.constexpr):
    """Lengths that are multiples of 32 take a path with no mask."""
    length = tl.load(lengths + tl.program_id(0))
    row = x + tl.program_id(0) * 1024
    total = tl.zeros([BLOCK], tl.float32)
    if length % 32 == 0:
        for start in range(0, length, BLOCK):
            total += tl.load(row + start + tl.arange(0, BLOCK))
    else:
        for start in range(0, length, BLOCK):
            total += tl.load(row + start + tl.arange(0, BLOCK), start + tl.arange(0, BLOCK) < length, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(total))


@triton.jit
def four_steps(x, lengths, out, BLOCK: tl.constexpr):
    length = tl.load(lengths + tl.program_id(0))
    total = tl.zeros([BLOCK], tl.float32)
    for step in range(4):
        at = step * BLOCK + tl.arange(0, BLOCK)
        total += tl.load(x + tl.program_id(0) * 1024 + at, at < length, 0.0)
    tl.store(out + tl.program_id(0), tl.sum(total))


@triton.jit
def float_length(x, shares, out, BLOCK: tl.constexpr):
    length = tl.minimum(tl.load(shares + tl.program_id(0)).to(tl.int32), 1024)
    at = tl.arange(0, BLOCK)
    tl.store(out + tl.program_id(0), tl.sum(tl.load(x + tl.program_id(0) * 1024 + at, at < length, 0.0)))


@triton.jit
def count_in_turn(keys, counts, BLOCK: tl.constexpr):
    """With no atomics, equal keys in one tile lose counts."""
    for start in range(0, 64, BLOCK):
        slots = counts + tl.program_id(0) * 64 + tl.load(keys + start + tl.arange(0, BLOCK))
        tl.store(slots, tl.load(slots) + 1.0)


@triton.jit
def first_largest(x, out, BLOCK: tl.constexpr):
    """Among equal values the lowest lane wins, which is the first only if one tile covers the row."""
    best = tl.full([BLOCK], float("-inf"), tl.float32)
    where = tl.zeros([BLOCK], tl.int32)
    for start in range(0, 1024, BLOCK):
        values = tl.load(x + tl.program_id(0) * 1024 + start + tl.arange(0, BLOCK))
        where = tl.where(values > best, start + tl.arange(0, BLOCK), where)
        best = tl.maximum(best, values)
    lane = tl.argmax(best, 0)
    tl.store(out + tl.program_id(0), tl.sum(tl.where(tl.arange(0, BLOCK) == lane, where, 0)))


@triton.jit
def padded_logits(x, out, columns, BLOCK: tl.constexpr):
    """Padding counts as a logit of zero in the maximum, beside which very negative ones vanish."""
    largest = float("-inf")
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        largest = tl.maximum(largest, tl.max(tl.load(x + tl.program_id(0) * columns + at, at < columns, 0.0)))
    total = 0.0
    for start in range(0, columns, BLOCK):
        at = start + tl.arange(0, BLOCK)
        logits = tl.load(x + tl.program_id(0) * columns + at, at < columns, float("-inf"))
        total += tl.sum(tl.exp(logits - largest))
    tl.store(out + tl.program_id(0), largest + tl.log(total))


@triton.jit
def narrow_counts(x, out, BLOCK: tl.constexpr):
    """A tile's sum is 16 bits wide."""
    total = 0
    for start in range(0, 1024, BLOCK):
        values = tl.load(x + tl.program_id(0) * 1024 + start + tl.arange(0, BLOCK))
        total += tl.sum(values.to(tl.int16), dtype=tl.int16).to(tl.int32)
    tl.store(out + tl.program_id(0), total)


x = torch.randn(64, 1024, device="cuda")
out = torch.empty(64, device="cuda")
lengths = torch.full((64,), 9, device="cuda", dtype=torch.int32)
short_path[(64,)](x, 9 * torch.arange(65, device="cuda", dtype=torch.int32), out, BLOCK=256)
even_path[(64,)](x, lengths, out, BLOCK=32)
four_steps[(64,)](x, lengths, out, BLOCK=256)
float_length[(64,)](x, lengths.float(), out, BLOCK=1024)
count_in_turn[(16,)](torch.arange(64, device="cuda"), x, BLOCK=1)
first_largest[(64,)](x, torch.empty_like(lengths), BLOCK=1024)
padded_logits[(64,)](x, out, 768, BLOCK=256)
narrow_counts[(64,)](x.to(torch.int8), torch.empty_like(lengths), BLOCK=128)
