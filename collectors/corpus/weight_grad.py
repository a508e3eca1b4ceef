"""Weight gradient dY.T @ X, with the tokens split across programs. Usage: weight_grad.py [TOKENS OUT IN]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def weight_grad_kernel(
    dy_ptr,
    x_ptr,
    dw_ptr,
    n_tokens,
    n_out,
    n_in,
    BLOCK_OUT: tl.constexpr,
    BLOCK_IN: tl.constexpr,
    BLOCK_T: tl.constexpr,
    SPLITS: tl.constexpr,
):
    outs = tl.program_id(0) * BLOCK_OUT + tl.arange(0, BLOCK_OUT)
    ins = tl.program_id(1) * BLOCK_IN + tl.arange(0, BLOCK_IN)
    out_ok = outs[:, None] < n_out
    in_ok = ins[None, :] < n_in

    acc = tl.zeros((BLOCK_OUT, BLOCK_IN), tl.float32)
    for start in range(tl.program_id(2) * BLOCK_T, n_tokens, SPLITS * BLOCK_T):
        t = start + tl.arange(0, BLOCK_T)
        t_ok = t < n_tokens
        dy = tl.load(dy_ptr + t[None, :] * n_out + outs[:, None], mask=out_ok & t_ok[None, :], other=0.0)
        x = tl.load(x_ptr + t[:, None] * n_in + ins[None, :], mask=t_ok[:, None] & in_ok, other=0.0)
        acc = tl.dot(dy, x, acc)
    tl.atomic_add(dw_ptr + outs[:, None] * n_in + ins[None, :], acc, mask=out_ok & in_ok)


def main(tokens: int = 16384, n_out: int = 1024, n_in: int = 1024) -> None:
    dy = torch.randn(tokens, n_out, device="cuda", dtype=torch.bfloat16) * tokens**-0.5
    x = torch.randn(tokens, n_in, device="cuda", dtype=torch.bfloat16)
    dw = torch.zeros(n_out, n_in, device="cuda")
    weight_grad_kernel[
        lambda meta: (
            triton.cdiv(n_out, meta["BLOCK_OUT"]),
            triton.cdiv(n_in, meta["BLOCK_IN"]),
            meta["SPLITS"],
        )
    ](
        dy,
        x,
        dw,
        tokens,
        n_out,
        n_in,
        BLOCK_OUT=128,
        BLOCK_IN=128,
        BLOCK_T=64,
        SPLITS=4,
        num_warps=8,
        num_stages=3,
    )
    torch.testing.assert_close(dw[-128:], dy[:, -128:].float().T @ x.float(), atol=1e-2, rtol=1e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
