"""An 8-bit product with a scale for each token and each channel. Usage: scaled_matmul.py [TOKENS]"""

import sys

import torch
import triton
import triton.language as tl

INPUTS = 2048
OUTPUTS = 4096


@triton.jit
def scaled_matmul_kernel(
    x_ptr,
    weight_ptr,
    token_scale_ptr,
    channel_scale_ptr,
    out_ptr,
    tokens,
    outputs,
    inputs,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    column_tiles = tl.cdiv(outputs, BLOCK_N)
    rows = tl.program_id(0) // column_tiles * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(0) % column_tiles * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    acc = tl.zeros((BLOCK_M, BLOCK_N), tl.int32)
    for start in range(0, inputs, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        x_mask = (rows < tokens) & (depth[None, :] < inputs)
        x = tl.load(x_ptr + rows * inputs + depth[None, :], mask=x_mask, other=0)
        weight_mask = (columns < outputs) & (depth[:, None] < inputs)
        weight = tl.load(weight_ptr + columns * inputs + depth[:, None], mask=weight_mask, other=0)
        acc = tl.dot(x, weight, acc, out_dtype=tl.int32)
    token_scale = tl.load(token_scale_ptr + rows, mask=rows < tokens)
    channel_scale = tl.load(channel_scale_ptr + columns, mask=columns < outputs)
    out = (acc.to(tl.float32) * token_scale * channel_scale).to(tl.float16)
    tl.store(out_ptr + rows * outputs + columns, out, mask=(rows < tokens) & (columns < outputs))


def main(tokens: int = 512) -> None:
    x = torch.randint(-127, 128, (tokens, INPUTS), device="cuda", dtype=torch.int8)
    weight = torch.randint(-127, 128, (OUTPUTS, INPUTS), device="cuda", dtype=torch.int8)
    token_scale = torch.rand(tokens, device="cuda") / 127
    channel_scale = torch.rand(OUTPUTS, device="cuda") / 127
    out = torch.empty(tokens, OUTPUTS, device="cuda", dtype=torch.float16)

    def grid(meta):
        return (triton.cdiv(tokens, meta["BLOCK_M"]) * triton.cdiv(OUTPUTS, meta["BLOCK_N"]),)

    scaled_matmul_kernel[grid](
        x,
        weight,
        token_scale,
        channel_scale,
        out,
        tokens,
        OUTPUTS,
        INPUTS,
        BLOCK_M=64,
        BLOCK_N=128,
        BLOCK_K=128,
        num_warps=4,
        num_stages=3,
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
