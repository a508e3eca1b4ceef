"""The mean of each square matrix of a batch and its transpose. Usage: symmetrise.py [SIDE]"""

import sys

import torch
import triton
import triton.language as tl

BATCH = 4


@triton.jit
def symmetrise_kernel(in_ptr, out_ptr, side, BLOCK_Y: tl.constexpr, BLOCK_X: tl.constexpr):
    first = tl.program_id(2).to(tl.int64) * side * side
    x = tl.program_id(0) * BLOCK_X + tl.arange(0, BLOCK_X)[None, :]
    y = tl.program_id(1) * BLOCK_Y + tl.arange(0, BLOCK_Y)[:, None]
    mask = (x < side) & (y < side)
    straight = tl.load(in_ptr + first + y * side + x, mask=mask)
    mirrored = tl.load(in_ptr + first + x * side + y, mask=mask)
    tl.store(out_ptr + first + y * side + x, (straight + mirrored) * 0.5, mask=mask)


def main(side: int = 1024) -> None:
    matrices = torch.randn(BATCH, side, side, device="cuda", dtype=torch.float16)
    out = torch.empty_like(matrices)

    def grid(meta):
        return triton.cdiv(side, meta["BLOCK_X"]), triton.cdiv(side, meta["BLOCK_Y"]), BATCH

    symmetrise_kernel[grid](matrices, out, side, BLOCK_Y=32, BLOCK_X=32, num_warps=4)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
