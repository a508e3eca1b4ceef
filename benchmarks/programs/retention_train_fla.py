"""Trains the token mixers of a RetNet on long sequences, with fla-core's kernels."""

import torch
from clock import print_step_time
from fla import modules, ops
from torch import nn

BATCH = 8
TOKENS = 4096
HIDDEN = 1024
HEADS = 8
LAYERS = 2
WARM_UP_STEPS = 3
STEPS = 50


class Retention(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = modules.RMSNorm(HIDDEN)
        self.projections = nn.ModuleList(nn.Linear(HIDDEN, HIDDEN, bias=False) for _ in range(4))
        self.rotary = modules.RotaryEmbedding(HIDDEN // HEADS)
        self.gated_norm = modules.FusedRMSNormGated(HIDDEN // HEADS)
        self.out = nn.Linear(HIDDEN, HIDDEN, bias=False)

    def forward(self, x):
        normed = self.norm(x)
        q, k, v, gate = (project(normed).unflatten(2, (HEADS, -1)) for project in self.projections)
        q, k = self.rotary(q, k)
        mixed, _ = ops.chunk_retention(q, k, v)
        return x + self.out(self.gated_norm(mixed, gate).flatten(2))


torch.manual_seed(0)
model = nn.Sequential(*(Retention() for _ in range(LAYERS))).to("cuda", torch.bfloat16)
inputs = torch.randn(BATCH, TOKENS, HIDDEN, device="cuda", dtype=torch.bfloat16)
targets = torch.randn_like(inputs)
optimizer = torch.optim.AdamW(model.parameters(), lr=1e-5, fused=True)


def step():
    nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
    optimizer.zero_grad()


print_step_time(step, warm_up=WARM_UP_STEPS * [()], timed=STEPS * [()])
