"""The job of row_norm.py, with each row read once and held whole. Usage: row_norm_whole.py [ROWS COLUMNS]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def row_norm_kernel(x, y, columns, BLOCK: tl.constexpr):
    column = tl.arange(0, BLOCK)
    at = tl.program_id(0) * columns + column
    row = tl.load(x + at, mask=column < columns, other=0.0)
    tl.store(y + at, row * tl.rsqrt(tl.sum(row * row)), mask=column < columns)


if __name__ == "__main__":
    rows, columns = map(int, sys.argv[1:] or (2048, 8192))
    x = torch.randn(rows, columns, device="cuda")
    y = torch.empty_like(x)
    row_norm_kernel[(rows,)](x, y, columns, BLOCK=triton.next_power_of_2(columns), num_warps=8)
    torch.testing.assert_close(y, torch.nn.functional.normalize(x))
