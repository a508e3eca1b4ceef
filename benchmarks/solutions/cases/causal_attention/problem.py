import torch
import torch.nn as nn
import torch.nn.functional as F


class Model(nn.Module):
    """Causal scaled dot-product attention in half precision."""

    def __init__(self):
        super().__init__()

    def forward(self, Q: torch.Tensor, K: torch.Tensor, V: torch.Tensor) -> torch.Tensor:
        return F.scaled_dot_product_attention(Q, K, V, is_causal=True)


batch_size = 4
num_heads = 16
seq_len = 1000
head_dim = 64


def get_inputs():
    return [torch.randn(batch_size, num_heads, seq_len, head_dim).half() for _ in range(3)]


def get_init_inputs():
    return []
