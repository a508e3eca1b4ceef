import torch
import triton
import triton.language as tl


@triton.jit
def row_sum(x, sums, width, BLOCK: tl.constexpr):
    row = tl.program_id(0)
    total = tl.zeros((BLOCK,), tl.float32)
    for start in range(0, width, BLOCK):
        column = start + tl.arange(0, BLOCK)
        total += tl.load(x + row * width + column, column < width, other=0.0)
    tl.store(sums + row, tl.sum(total))


x = torch.randn(256, 131072, device="cuda")
sums = torch.empty(256, device="cuda")
row_sum[(256,)](x, sums, 131072, BLOCK=256)
