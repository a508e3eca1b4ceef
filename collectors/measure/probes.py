"""The Triton kernels that `microbenchmarks.py` times. Each repeats one kind of operation, `rounds` times."""

import triton
import triton.language as tl

CHAIN = 64
"""Dependent steps in one round of a latency probe."""
_CHAIN = tl.constexpr(CHAIN)
_SHARED_CHASE = tl.constexpr(
    "{ .shared .align 4 .u32 cell; .reg .u32 at; mov.u32 at, cell; st.volatile.shared.u32 [at], at; "
    + "ld.volatile.shared.u32 at, [at]; " * CHAIN
    + "add.u32 $0, at, $1; }"
)


@triton.jit
def chase_memory(links: tl.tensor, place: tl.tensor, rounds: tl.tensor, CACHE: tl.constexpr) -> None:
    """Follow a chain of indices from where the last launch stopped, so a long one is never cached."""
    at = tl.load(place)
    for _ in range(rounds * _CHAIN):
        at = tl.load(links + at, cache_modifier=CACHE)
    tl.store(place, at)


@triton.jit
def chase_shared(place: tl.tensor, rounds: tl.tensor) -> None:
    """Load from shared memory, each time at the address that the last load gave."""
    total = tl.load(place)
    for _ in range(rounds):
        total = tl.inline_asm_elementwise(_SHARED_CHASE, "=r,r", [total], tl.int32, is_pure=False, pack=1)
    tl.store(place, total)


@triton.jit
def arithmetic(out: tl.tensor, rounds: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Multiply and add, each time on the last result."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(out + offsets)
    for _ in range(rounds):
        for _ in tl.static_range(_CHAIN):
            value = value * 0.999 + 0.5
    tl.store(out + offsets, value)


@triton.jit
def copy(source: tl.tensor, out: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Copy one block for each program."""
    offsets = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out + offsets, tl.load(source + offsets))


@triton.jit
def reread(
    source: tl.tensor, out: tl.tensor, blocks: tl.tensor, rounds: tl.tensor, BLOCK: tl.constexpr
) -> None:
    """Read the same few blocks again and again, past L1. Programs start 37 blocks apart."""
    total = tl.zeros([BLOCK], tl.float32)
    for step in tl.range(rounds, loop_unroll_factor=4):
        block = (tl.program_id(0) * 37 + step) % blocks
        total += tl.load(source + block * BLOCK + tl.arange(0, BLOCK), cache_modifier=".cg")
    tl.store(out + tl.program_id(0) * BLOCK + tl.arange(0, BLOCK), total)


@triton.jit
def accumulate(out: tl.tensor, blocks: tl.tensor, rounds: tl.tensor, BLOCK: tl.constexpr) -> None:
    """Add atomically to the same few blocks again and again."""
    for step in range(rounds):
        block = (tl.program_id(0) * 37 + step) % blocks
        tl.atomic_add(out + block * BLOCK + tl.arange(0, BLOCK), 1.0, sem="relaxed")
