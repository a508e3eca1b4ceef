"""Trains a small model of fla-core's gated linear attention, with another sequence length at each step.

Usage: python varying_lengths.py SEED STEPS

Prints when the first steps had ended, and the median time of a step once all lengths have been seen.
"""

import json
import random
import statistics
import sys
import time

import torch
from fla import modules, ops
from fla.modules import activations
from torch import nn

BATCH = 8
HIDDEN = 1024
HEADS = 8
WIDE = 2816
VOCABULARY = 8192
LAYERS = 2
LENGTHS = (512, 4096)
FIRST_STEPS = 10


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.norms = nn.ModuleList(modules.RMSNorm(HIDDEN) for _ in range(2))
        self.q, self.k, self.v, self.out = (nn.Linear(HIDDEN, HIDDEN, False) for _ in range(4))
        self.gate, self.up = (nn.Linear(HIDDEN, WIDE, False) for _ in range(2))
        self.down = nn.Linear(WIDE, HIDDEN, False)

    def forward(self, x):
        normed = self.norms[0](x)
        heads = (project(normed).unflatten(2, (HEADS, -1)) for project in (self.q, self.k, self.v))
        x = x + self.out(ops.chunk_retention(*heads)[0].flatten(2))
        normed = self.norms[1](x)
        return x + self.down(activations.swiglu(self.gate(normed), self.up(normed)))


def step(length):
    """Run one step forward and backward, and return its loss and its milliseconds."""
    began = time.monotonic()
    text = torch.randint(VOCABULARY, (BATCH, length + 1), device="cuda")
    model.zero_grad()
    loss = nn.functional.cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
    loss.backward()
    return loss.item(), 1000 * (time.monotonic() - began)


if __name__ == "__main__":
    seed, steps = map(int, sys.argv[1:])
    lengths = random.Random(seed).choices(range(*LENGTHS), k=steps)
    torch.manual_seed(0)
    with torch.device("cuda"):
        layers = [Layer() for _ in range(LAYERS)]
        parts = nn.Embedding(VOCABULARY, HIDDEN), *layers, nn.Linear(HIDDEN, VOCABULARY, False)
        model = nn.Sequential(*parts).bfloat16()
    losses = [step(length)[0] for length in lengths[:FIRST_STEPS]]
    first_steps_at = time.time()
    losses += [step(length)[0] for length in lengths[FIRST_STEPS:]]
    timed_lengths = 3 * lengths if steps > FIRST_STEPS else lengths[:1]
    step_ms = statistics.median(step(length)[1] for length in timed_lengths)
    print(json.dumps({"first_steps_at": first_steps_at, "step_ms": step_ms, "loss": statistics.mean(losses)}))
