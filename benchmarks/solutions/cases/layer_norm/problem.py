import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """Layer normalisation over the last dimension, with a learned scale and shift."""

    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)

    def forward(self, x):
        return F.layer_norm(x, self.weight.shape, self.weight, self.bias, eps=1e-5)


batch_size = 24
seq_len = 512
hidden_size = 1536


def get_inputs():
    return [torch.rand(batch_size, seq_len, hidden_size)]


def get_init_inputs():
    return [hidden_size]
