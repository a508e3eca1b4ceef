import torch
import torch.nn as nn


class Model(nn.Module):
    """Batched matrix multiplication in half precision."""

    def __init__(self):
        super().__init__()

    def forward(self, A: torch.Tensor, B: torch.Tensor) -> torch.Tensor:
        return torch.bmm(A, B)


batch_size = 48
m = 768
k = 512
n = 640


def get_inputs():
    A = torch.randn(batch_size, m, k).half()
    B = torch.randn(batch_size, k, n).half()
    return [A, B]


def get_init_inputs():
    return []
