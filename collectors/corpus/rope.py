"""Rotary embedding of interleaved pairs, with angles computed in place. Usage: rope.py [TOKENS HEADS]"""

import sys

import torch
import triton
import triton.language as tl

HEAD_DIM = 128
CONTEXT = 2048


@triton.jit
def rope_kernel(
    x_ptr,
    position_ptr,
    frequency_ptr,
    y_ptr,
    n_tokens,
    n_heads,
    DIM: tl.constexpr,
    TOKENS: tl.constexpr,
    HEADS: tl.constexpr,
):
    tokens = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)
    position = tl.load(position_ptr + tokens, mask=tokens < n_tokens, other=0).to(tl.float32)
    angle = position[:, None] * tl.load(frequency_ptr + tl.arange(0, DIM // 2))[None, :]
    cos, sin = tl.cos(angle), tl.sin(angle)
    for step in tl.static_range(HEADS):
        head = tl.program_id(1) * HEADS + step
        offsets = (tokens[:, None] * n_heads + head) * DIM + tl.arange(0, DIM)[None, :]
        mask = (tokens[:, None] < n_tokens) & (head < n_heads)
        x = tl.load(x_ptr + offsets, mask=mask).to(tl.float32)
        real, imaginary = tl.split(tl.reshape(x, (TOKENS, DIM // 2, 2)))
        turned = tl.join(real * cos - imaginary * sin, real * sin + imaginary * cos)
        tl.store(y_ptr + offsets, tl.reshape(turned, (TOKENS, DIM)).to(tl.float16), mask=mask)


def main(tokens: int = 8192, heads: int = 32) -> None:
    x = torch.randn(tokens, heads, HEAD_DIM, device="cuda", dtype=torch.float16)
    positions = torch.arange(tokens, device="cuda", dtype=torch.int32) % CONTEXT
    frequency = 10000 ** (torch.arange(0.0, HEAD_DIM, 2, device="cuda") / -HEAD_DIM)
    y = torch.empty_like(x)
    rope_kernel[lambda meta: (triton.cdiv(tokens, meta["TOKENS"]), triton.cdiv(heads, meta["HEADS"]))](
        x, positions, frequency, y, tokens, heads, HEAD_DIM, TOKENS=8, HEADS=4, num_warps=4
    )
    angle = positions[-16:, None, None] * frequency
    real, imaginary = x[-16:, :, ::2].float(), x[-16:, :, 1::2].float()
    turned = [real * angle.cos() - imaginary * angle.sin(), real * angle.sin() + imaginary * angle.cos()]
    torch.testing.assert_close(y[-16:].float(), torch.stack(turned, -1).flatten(2), atol=1e-2, rtol=1e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
