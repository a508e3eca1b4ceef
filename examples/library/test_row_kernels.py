"""The library's tests. Their sizes are those of real use, since a tiny launch is all overhead."""

import torch
from row_kernels import scale, softmax


def test_scale():
    x = torch.randn(2**24, device="cuda")
    torch.testing.assert_close(scale(x, 2.0), 2 * x)


def test_softmax():
    x = torch.randn(2048, 8192, device="cuda")
    torch.testing.assert_close(softmax(x), x.softmax(1))
