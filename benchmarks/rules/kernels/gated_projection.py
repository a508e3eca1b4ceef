"""The two first products of a gated MLP, with their activation. Usage: gated_projection.py [TOKENS]"""

import sys

import torch
import triton
import triton.language as tl

HIDDEN = 1024
INNER = 2816


@triton.jit
def gated_projection_kernel(
    x_ptr,
    gate_ptr,
    up_ptr,
    out_ptr,
    tokens,
    inner,
    hidden,
    BLOCK_M: tl.constexpr,
    BLOCK_N: tl.constexpr,
    BLOCK_K: tl.constexpr,
):
    rows = tl.program_id(0) * BLOCK_M + tl.arange(0, BLOCK_M)[:, None]
    columns = tl.program_id(1) * BLOCK_N + tl.arange(0, BLOCK_N)[None, :]
    gate = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    up = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, hidden, BLOCK_K):
        depth = start + tl.arange(0, BLOCK_K)
        x_mask = (rows < tokens) & (depth[None, :] < hidden)
        x = tl.load(x_ptr + rows * hidden + depth[None, :], mask=x_mask, other=0.0)
        offsets = columns * hidden + depth[:, None]
        mask = (columns < inner) & (depth[:, None] < hidden)
        gate = tl.dot(x, tl.load(gate_ptr + offsets, mask=mask, other=0.0), gate)
        up = tl.dot(x, tl.load(up_ptr + offsets, mask=mask, other=0.0), up)
    out = (gate * tl.sigmoid(gate) * up).to(tl.float16)
    tl.store(out_ptr + rows * inner + columns, out, mask=(rows < tokens) & (columns < inner))


def main(tokens: int = 512) -> None:
    x = torch.randn(tokens, HIDDEN, device="cuda", dtype=torch.float16) * HIDDEN**-0.5
    gate = torch.randn(INNER, HIDDEN, device="cuda", dtype=torch.float16)
    up = torch.randn_like(gate)
    out = torch.empty(tokens, INNER, device="cuda", dtype=torch.float16)

    def grid(meta):
        return triton.cdiv(tokens, meta["BLOCK_M"]), triton.cdiv(INNER, meta["BLOCK_N"])

    gated_projection_kernel[grid](
        x, gate, up, out, tokens, INNER, HIDDEN, BLOCK_M=64, BLOCK_N=64, BLOCK_K=64, num_warps=4, num_stages=3
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
