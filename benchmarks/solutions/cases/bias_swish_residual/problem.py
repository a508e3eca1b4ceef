import torch
import torch.nn as nn


class Model(nn.Module):
    """Adds a bias per channel, applies Swish, adds a residual and clamps the result."""

    def __init__(self, channels, limit):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))
        self.limit = limit

    def forward(self, x, residual):
        x = x + self.bias
        x = x * torch.sigmoid(x)
        x = x + residual
        return torch.clamp(x, -self.limit, self.limit)


batch_size = 24
channels = 96
height = 75
width = 75
limit = 3.0


def get_inputs():
    shape = (batch_size, channels, height, width)
    return [torch.randn(shape), torch.randn(shape)]


def get_init_inputs():
    return [channels, limit]
