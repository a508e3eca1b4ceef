"""A softmax that holds whole float16 rows. Usage: python softmax.py ROWS COLUMNS"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def softmax(x, out, M, N, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.arange(0, BLOCK_N)
    offsets = rows[:, None] * N + columns[None, :]
    mask = (rows[:, None] < M) & (columns[None, :] < N)
    values = tl.load(x + offsets, mask=mask, other=-float("inf")).to(tl.float32)
    weights = tl.exp(values - tl.max(values, 1)[:, None])
    shares = weights / tl.sum(weights, 1)[:, None]
    tl.store(out + offsets, shares.to(tl.float16), mask=mask)


def run(x):
    M, N = x.shape
    out = torch.empty_like(x)

    def grid(config):
        return (triton.cdiv(M, config["BLOCK_M"]),)

    softmax[grid](x, out, M, N, BLOCK_M=1, BLOCK_N=triton.next_power_of_2(N), num_warps=8)
    return out


def reference(x):
    return x.float().softmax(-1)


def make_inputs(M, N):
    return (torch.randn(M, N, device="cuda", dtype=torch.float16),)


if __name__ == "__main__":
    run(*make_inputs(*map(int, sys.argv[1:])))
