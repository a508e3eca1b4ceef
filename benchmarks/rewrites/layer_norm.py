"""A layer norm in fp64, in three passes."""

import torch
import triton
import triton.language as tl


@triton.jit
def layer_norm(x, weight, y, N, BLOCK: tl.constexpr):
    row, sums, squares = tl.program_id(0) * N, tl.zeros((BLOCK,), tl.float64), tl.zeros((BLOCK,), tl.float64)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        sums += tl.load(x + row + at, mask=at < N, other=0).to(tl.float64)
    mean = tl.sum(sums) / N
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        centred = tl.where(at < N, tl.load(x + row + at, mask=at < N).to(tl.float64) - mean, 0)
        squares += centred * centred
    deviation = tl.sqrt(tl.sum(squares) / N + 1e-5)
    for start in range(0, N, BLOCK):
        at = start + tl.arange(0, BLOCK)
        scaled = (tl.load(x + row + at, mask=at < N).to(tl.float64) - mean) / deviation
        tl.store(y + row + at, scaled.to(tl.float32) * tl.load(weight + at, mask=at < N), mask=at < N)


def normalise(x, weight):
    M, N = x.shape
    y = torch.empty_like(x)
    layer_norm[(M,)](x, weight, y, N, BLOCK=128)
    return y


x, weight = (torch.randn(shape, device="cuda", dtype=torch.float16) for shape in ((16384, 1536), (1536,)))
expected = torch.nn.functional.layer_norm(x, (1536,), weight)
torch.testing.assert_close(normalise(x, weight), expected, atol=1e-2, rtol=1e-2)
