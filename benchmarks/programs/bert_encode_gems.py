"""Encodes batches of varying sizes with BERT's layers, whose operators FlagGems replaces with its kernels."""

import flag_gems
import torch
from clock import print_step_time
from torch import nn

BATCHES = (48, 20, 64)
TOKENS = 512
HIDDEN = 768
HEADS = 12
LAYERS = 2
ROUNDS = 40


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.projections = nn.ModuleList(nn.Linear(HIDDEN, HIDDEN) for _ in range(3))
        self.out = nn.Linear(HIDDEN, HIDDEN)
        self.mlp = nn.Sequential(nn.Linear(HIDDEN, 4 * HIDDEN), nn.GELU(), nn.Linear(4 * HIDDEN, HIDDEN))
        self.norms = nn.ModuleList(nn.LayerNorm(HIDDEN) for _ in range(2))

    def forward(self, x):
        q, k, v = (project(x).unflatten(2, (HEADS, -1)).transpose(1, 2) for project in self.projections)
        weights = (q * q.shape[-1] ** -0.5 @ k.mT).softmax(-1)
        x = self.norms[0](x + self.out((weights @ v).transpose(1, 2).flatten(2)))
        return self.norms[1](x + self.mlp(x))


torch.manual_seed(0)
with torch.device("cuda"):
    model = nn.Sequential(*(Layer() for _ in range(LAYERS))).half().eval()
    requests = [torch.randn(batch, TOKENS, HIDDEN, dtype=torch.half) for batch in BATCHES]
flag_gems.only_enable(include=["add", "addmm", "bmm", "gelu", "layer_norm", "mul", "softmax"])


@torch.no_grad()
def encode(embeddings):
    return model(embeddings)[:, 0]


each_shape = [(request,) for request in requests]
print_step_time(encode, warm_up=each_shape, timed=ROUNDS * each_shape)
