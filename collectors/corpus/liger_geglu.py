"""Liger-Kernel's GeGLU, forward and backward. Usage: liger_geglu.py [ROWS WIDTH]"""

import sys

import torch
from liger_kernel.ops.geglu import LigerGELUMulFunction


def main(rows: int = 2048, width: int = 11008) -> None:
    gate, up = (
        torch.randn(rows, width, device="cuda", dtype=torch.bfloat16, requires_grad=True) for _ in range(2)
    )
    # The backward pass overwrites its inputs, so the reference comes first.
    expected = torch.nn.functional.gelu(gate[-16:].float(), approximate="tanh") * up[-16:].float()
    y = LigerGELUMulFunction.apply(gate, up)
    y.backward(torch.randn_like(y))
    torch.testing.assert_close(y[-16:].float(), expected, atol=3e-2, rtol=3e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
