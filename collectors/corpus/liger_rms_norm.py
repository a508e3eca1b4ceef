"""Liger-Kernel's RMS norm, forward and backward. Usage: liger_rms_norm.py [ROWS WIDTH]"""

import sys

import torch
from liger_kernel.ops.rms_norm import LigerRMSNormFunction


def main(rows: int = 4096, width: int = 4096) -> None:
    x = torch.randn(rows, width, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    weight = torch.randn(width, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    y = LigerRMSNormFunction.apply(x, weight, 1e-6)
    y.backward(torch.randn_like(y))
    expected = torch.nn.functional.rms_norm(x[-16:].float(), (width,), weight.float(), 1e-6)
    torch.testing.assert_close(y[-16:].float(), expected, atol=3e-2, rtol=3e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
