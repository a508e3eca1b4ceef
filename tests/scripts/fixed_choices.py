"""Small kernels whose authors left choices fixed. Usage: fixed_choices.py NAME SIZE[xSIZE]..."""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def sum_of_row(x, width, BLOCK: tl.constexpr):
    total = tl.zeros([BLOCK], tl.float32)
    for start in range(0, width, BLOCK):
        at = start + tl.arange(0, BLOCK)
        total += tl.load(x + at, at < width, 0.0)
    return tl.sum(total)


@triton.jit
def row_sums(
    x,
    out,
    width,
    seed,  # It is mere data.
    BLOCK: tl.constexpr,
):
    """Moves its own pointer, which a loop over rows must not carry on."""
    row = tl.program_id(0).to(tl.int64)
    x += row * width
    tl.store(out + row, sum_of_row(x, width, BLOCK) + seed)


@triton.jit
def product(a, b, out, rows, columns, depth, BLOCK: tl.constexpr):
    tiles = tl.cdiv(columns, BLOCK)
    down = tl.program_id(0) // tiles * BLOCK + tl.arange(0, BLOCK)
    across = tl.program_id(0) % tiles * BLOCK + tl.arange(0, BLOCK)
    along = tl.arange(0, BLOCK)
    left = a + down[:, None] * depth + along[None, :]
    right = b + along[:, None] + across[None, :] * depth
    total = tl.zeros([BLOCK, BLOCK], tl.float32)
    for step in range(tl.cdiv(depth, BLOCK)):
        inside = along < depth - step * BLOCK
        total += tl.dot(tl.load(left, inside[None, :], 0.0), tl.load(right, inside[:, None], 0.0))
        left += BLOCK
        right += BLOCK
    tl.store(out + down[:, None] * columns + across[None, :], total)


@triton.jit
def transpose(x, out, side, BLOCK: tl.constexpr):
    down = tl.program_id(axis=1) * BLOCK + tl.arange(0, BLOCK)[:, None]
    across = tl.program_id(axis=0) * BLOCK + tl.arange(0, BLOCK)[None, :]
    inside = (down < side) & (across < tl.num_programs(0) * BLOCK) & (across < side)
    tl.store(out + across * side + down, tl.load(x + down * side + across, mask=inside), mask=inside)


@triton.jit
def tickets(counter, out, BLOCK: tl.constexpr):
    tl.store(out + tl.program_id(1) * tl.num_programs(0) + tl.program_id(0), tl.atomic_add(counter, 1))


@triton.jit
def recurrence(x, length, BLOCK: tl.constexpr):
    at = tl.program_id(0) * length * BLOCK + tl.arange(0, BLOCK)
    for step in range(1, length):
        tl.store(x + at + step * BLOCK, tl.load(x + at + (step - 1) * BLOCK) + 1)


def run_row_sums(rows, width=64):
    x = torch.rand(rows, width, device="cuda")
    out = torch.empty(rows, device="cuda")
    row_sums[(rows,)](x, out, width, 7, BLOCK=16)
    torch.testing.assert_close(out, x.sum(1) + 7)


def run_product(depth, rows=48, columns=32):
    a = torch.rand(rows, depth, device="cuda").half()
    b = torch.rand(columns, depth, device="cuda").half()
    out = torch.empty(rows, columns, device="cuda")
    product[(rows // 16 * (columns // 16),)](a, b, out, rows, columns, depth, BLOCK=16)
    torch.testing.assert_close(out, a.float() @ b.float().T, rtol=1e-3, atol=1e-3)


def run_transpose(side):
    x = torch.rand(side, side, device="cuda")
    out = torch.empty_like(x)
    transpose[lambda meta: 2 * (triton.cdiv(side, meta["BLOCK"]),)](x, out, side, BLOCK=8)
    torch.testing.assert_close(out, x.T)


def run_tickets(side):
    counter = torch.zeros(1, dtype=torch.int32, device="cuda")
    tickets[(side, side)](counter, torch.empty(side * side, dtype=torch.int32, device="cuda"), BLOCK=1)


def run_recurrence(length):
    x = torch.zeros(2, length, 128, device="cuda")
    recurrence[(2,)](x, length, BLOCK=128)
    torch.testing.assert_close(x[0, :, 0], torch.arange(length, device="cuda").float())


if __name__ == "__main__":
    for sizes in sys.argv[2:]:
        globals()[f"run_{sys.argv[1]}"](*map(int, sizes.split("x")))
