"""Liger-Kernel's layer norm, forward and backward. Usage: liger_layer_norm.py [ROWS WIDTH]"""

import sys

import torch
from liger_kernel.ops.layer_norm import LigerLayerNormFunction


def main(rows: int = 4096, width: int = 4096) -> None:
    x = torch.randn(rows, width, device="cuda", dtype=torch.float16, requires_grad=True)
    weight, bias = (
        torch.randn(width, device="cuda", dtype=torch.float16, requires_grad=True) for _ in range(2)
    )
    y = LigerLayerNormFunction.apply(x, weight, bias, 1e-5)
    y.backward(torch.randn_like(y))
    expected = torch.nn.functional.layer_norm(x[-16:].float(), (width,), weight.float(), bias.float(), 1e-5)
    torch.testing.assert_close(y[-16:].float(), expected, atol=2e-2, rtol=2e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
