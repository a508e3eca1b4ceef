"""Trains a small Llama-like model for a few steps, with Liger-Kernel's operators or under `torch.compile`.

Usage: python training_step.py liger|compiled BATCH STEPS

Prints the last loss, the norm of the gradients, and the device time of a step.
"""

import json
import statistics
import sys

import torch
from torch import nn
from torch.nn import functional

TOKENS = 2048
HIDDEN = 1024
HEADS = 8
WIDE = 2816
VOCABULARY = 32000
LAYERS = 4


def operators(kind):
    """Return the norm, the gated activation and the loss: Liger-Kernel's, or plain PyTorch's."""
    if kind == "liger":
        import liger_kernel.ops as ops

        return (
            lambda x, weight: ops.LigerRMSNormFunction.apply(x, weight, 1e-6),
            ops.LigerSiLUMulFunction.apply,
            lambda logits, labels: ops.LigerCrossEntropyFunction.apply(logits, labels, None)[0],
        )
    return (
        lambda x, weight: functional.rms_norm(x, (HIDDEN,), weight, 1e-6),
        lambda gate, up: functional.silu(gate) * up,
        functional.cross_entropy,
    )


class Layer(nn.Module):
    def __init__(self):
        super().__init__()
        self.scales = nn.ParameterList(torch.ones(HIDDEN) for _ in range(2))
        self.qkv = nn.Linear(HIDDEN, 3 * HIDDEN, False)
        self.out = nn.Linear(HIDDEN, HIDDEN, False)
        self.gate = nn.Linear(HIDDEN, WIDE, False)
        self.up = nn.Linear(HIDDEN, WIDE, False)
        self.down = nn.Linear(WIDE, HIDDEN, False)

    def forward(self, x):
        q, k, v = self.qkv(norm(x, self.scales[0])).view(len(x), TOKENS, 3, HEADS, -1).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True)
        x = x + self.out(mixed.transpose(1, 2).flatten(2))
        normed = norm(x, self.scales[1])
        return x + self.down(swiglu(self.gate(normed), self.up(normed)))


if __name__ == "__main__":
    kind = sys.argv[1]
    batch, steps = map(int, sys.argv[2:])
    norm, swiglu, cross_entropy = operators(kind)
    torch.manual_seed(0)
    with torch.device("cuda"):
        layers = [Layer() for _ in range(LAYERS)]
        parts = nn.Embedding(VOCABULARY, HIDDEN), *layers, nn.Linear(HIDDEN, VOCABULARY, False)
        model = nn.Sequential(*parts).bfloat16()
        text = torch.randint(VOCABULARY, (batch, TOKENS + 1))
    if kind == "compiled":
        cross_entropy = torch.compile(cross_entropy)
        for layer in layers:
            layer.compile()
    optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
    events = []
    for _ in range(steps):
        start = torch.cuda.Event(enable_timing=True)
        end = torch.cuda.Event(enable_timing=True)
        events.append((start, end))
        start.record()
        optimiser.zero_grad()
        loss = cross_entropy(model(text[:, :-1]).flatten(0, 1), text[:, 1:].flatten())
        loss.backward()
        optimiser.step()
        end.record()
    gradient = sum(parameter.grad.float().square().sum() for parameter in model.parameters()).sqrt().item()
    step_ms = statistics.median(start.elapsed_time(end) for start, end in events[steps // 2 :])
    print(json.dumps({"loss": loss.item(), "gradient": gradient, "step_ms": step_ms}))
