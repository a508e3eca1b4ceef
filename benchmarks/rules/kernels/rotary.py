"""Rotary position embedding, in tiles of tokens and heads. Usage: rotary.py [TOKENS]"""

import sys

import torch
import triton
import triton.language as tl

HEADS = 32
HALF_DIM = 64


@triton.jit
def rotary_kernel(
    x_ptr,
    cos_ptr,
    sin_ptr,
    out_ptr,
    token_count,
    head_count,
    HALF_DIM: tl.constexpr,
    BLOCK_T: tl.constexpr,
    BLOCK_H: tl.constexpr,
):
    heads = tl.program_id(0) * BLOCK_H + tl.arange(0, BLOCK_H)[None, :, None]
    tokens = tl.program_id(1) * BLOCK_T + tl.arange(0, BLOCK_T)[:, None, None]
    dims = tl.arange(0, HALF_DIM)[None, None, :]
    cos = tl.load(cos_ptr + tokens * HALF_DIM + dims, mask=tokens < token_count, other=1.0)
    sin = tl.load(sin_ptr + tokens * HALF_DIM + dims, mask=tokens < token_count, other=0.0)
    offsets = (tokens * head_count + heads) * 2 * HALF_DIM + dims
    mask = (tokens < token_count) & (heads < head_count)
    front = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    back = tl.load(x_ptr + offsets + HALF_DIM, mask=mask, other=0.0).to(tl.float32)
    tl.store(out_ptr + offsets, (front * cos - back * sin).to(tl.float16), mask=mask)
    tl.store(out_ptr + offsets + HALF_DIM, (front * sin + back * cos).to(tl.float16), mask=mask)


def main(tokens: int = 2048) -> None:
    x = torch.randn(tokens, HEADS, 2 * HALF_DIM, device="cuda", dtype=torch.float16)
    angles = torch.randn(tokens, HALF_DIM, device="cuda")
    out = torch.empty_like(x)

    def grid(meta):
        return triton.cdiv(HEADS, meta["BLOCK_H"]), triton.cdiv(tokens, meta["BLOCK_T"])

    rotary_kernel[grid](
        x, angles.cos(), angles.sin(), out, tokens, HEADS, HALF_DIM, BLOCK_T=8, BLOCK_H=2, num_warps=4
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
