"""The entropy of the softmax of each row of logits, in two passes. Usage: row_entropy.py [WIDTH]"""

import sys

import torch
import triton
import triton.language as tl

ROWS = 1024


@triton.jit
def row_entropy_kernel(logits_ptr, out_ptr, height, width, BLOCK_R: tl.constexpr, BLOCK_C: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_R + tl.arange(0, BLOCK_R)
    logits_ptr += rows[:, None].to(tl.int64) * width
    peaks = tl.full((BLOCK_R, BLOCK_C), float("-inf"), tl.float32)
    for start in range(0, width, BLOCK_C):
        columns = start + tl.arange(0, BLOCK_C)[None, :]
        mask = (rows[:, None] < height) & (columns < width)
        peaks = tl.maximum(
            peaks, tl.load(logits_ptr + columns, mask=mask, other=float("-inf")).to(tl.float32)
        )
    peak = tl.max(peaks, 1)
    totals = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
    moments = tl.zeros((BLOCK_R, BLOCK_C), tl.float32)
    for start in range(0, width, BLOCK_C):
        columns = start + tl.arange(0, BLOCK_C)[None, :]
        mask = (rows[:, None] < height) & (columns < width)
        shifted = tl.load(logits_ptr + columns, mask=mask, other=0.0).to(tl.float32) - peak[:, None]
        weights = tl.where(mask, tl.exp(shifted), 0.0)
        totals += weights
        moments += tl.where(mask, weights * shifted, 0.0)
    total = tl.sum(totals, 1)
    tl.store(out_ptr + rows, tl.log(total) - tl.sum(moments, 1) / total, mask=rows < height)


def main(width: int = 8192) -> None:
    logits = torch.randn(ROWS, width, device="cuda", dtype=torch.float16)
    out = torch.empty(ROWS, device="cuda")
    row_entropy_kernel[lambda meta: (triton.cdiv(ROWS, meta["BLOCK_R"]),)](
        logits, out, ROWS, width, BLOCK_R=1, BLOCK_C=1024, num_warps=4
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
