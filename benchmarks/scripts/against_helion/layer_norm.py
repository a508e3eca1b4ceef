"""A layer norm that holds whole float16 rows. Usage: python layer_norm.py ROWS COLUMNS"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def layer_norm(x, weight, bias, out, M, N, epsilon, BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)
    columns = tl.arange(0, BLOCK_N)
    offsets = rows[:, None] * N + columns[None, :]
    mask = (rows[:, None] < M) & (columns[None, :] < N)
    values = tl.load(x + offsets, mask=mask, other=0.0).to(tl.float32)
    mean = tl.sum(values, 1) / N
    deviations = tl.where(mask, values - mean[:, None], 0.0)
    variance = tl.sum(deviations * deviations, 1) / N
    standardised = deviations * tl.rsqrt(variance + epsilon)[:, None]
    scale = tl.load(weight + columns, mask=columns < N).to(tl.float32)
    shift = tl.load(bias + columns, mask=columns < N).to(tl.float32)
    tl.store(out + offsets, (standardised * scale[None, :] + shift[None, :]).to(tl.float16), mask=mask)


def run(x, weight, bias, epsilon):
    M, N = x.shape
    out = torch.empty_like(x)

    def grid(config):
        return (triton.cdiv(M, config["BLOCK_M"]),)

    layer_norm[grid](
        x, weight, bias, out, M, N, epsilon, BLOCK_M=1, BLOCK_N=triton.next_power_of_2(N), num_warps=8
    )
    return out


def reference(x, weight, bias, epsilon):
    return torch.nn.functional.layer_norm(x.float(), weight.shape, weight.float(), bias.float(), epsilon)


def make_inputs(M, N):
    x = torch.randn(M, N, device="cuda", dtype=torch.float16)
    weight = torch.randn(N, device="cuda", dtype=torch.float16)
    bias = torch.randn(N, device="cuda", dtype=torch.float16)
    return x, weight, bias, 1e-5


if __name__ == "__main__":
    run(*make_inputs(*map(int, sys.argv[1:])))
