"""Trains a small MLP with an 8-bit Adam in Triton, which makes one launch for each parameter.

The moments are stored as bytes, with one scale for each block. The GPU mostly waits for the host.
"""

import torch
import triton
import triton.language as tl
from clock import print_step_time
from torch import nn

BATCH = 256
HIDDEN = 1024
LAYERS = 8
QUANTIZATION_BLOCK = 256
WARM_UP_STEPS = 5
STEPS = 200


@triton.jit
def adam_8bit(
    weights,
    gradients,
    means,
    mean_scales,
    roots,
    root_scales,
    count,
    rate,
    beta1,
    beta2,
    epsilon,
    step,
    BLOCK: tl.constexpr,
):
    block = tl.program_id(0)
    at = block * BLOCK + tl.arange(0, BLOCK)
    inside = at < count
    gradient = tl.load(gradients + at, inside, 0.0)
    mean = tl.load(means + at, inside, 0).to(tl.float32) * tl.load(mean_scales + block)
    root = tl.load(roots + at, inside, 0).to(tl.float32) * tl.load(root_scales + block)
    mean = beta1 * mean + (1 - beta1) * gradient
    root = tl.sqrt(beta2 * root * root + (1 - beta2) * gradient * gradient)

    mean_correction = 1 - tl.exp(step * tl.log(beta1))
    root_correction = tl.sqrt(1 - tl.exp(step * tl.log(beta2)))
    change = rate * (mean / mean_correction) / (root / root_correction + epsilon)
    tl.store(weights + at, tl.load(weights + at, inside) - change, inside)

    mean_scale = tl.maximum(tl.max(tl.abs(mean)), 1e-30) / 127
    root_scale = tl.maximum(tl.max(root), 1e-30) / 127
    tl.store(means + at, tl.floor(mean / mean_scale + 0.5).to(tl.int8), inside)
    tl.store(roots + at, tl.minimum(tl.ceil(root / root_scale), 127).to(tl.int8), inside)
    tl.store(mean_scales + block, mean_scale)
    tl.store(root_scales + block, root_scale)


class Adam8bit(torch.optim.Optimizer):
    def __init__(self, parameters, lr=1e-4, betas=(0.9, 0.999), eps=1e-8):
        super().__init__(parameters, {"lr": lr, "betas": betas, "eps": eps})

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for parameter in group["params"]:
                self.update(parameter, group)

    def update(self, parameter, group):
        blocks = triton.cdiv(parameter.numel(), QUANTIZATION_BLOCK)
        state = self.state[parameter]
        if not state:
            state["step"] = 0
            for moment in ("means", "roots"):
                state[moment] = torch.zeros_like(parameter, dtype=torch.int8)
                state[f"{moment}_scales"] = parameter.new_zeros(blocks)
        state["step"] += 1
        adam_8bit[(blocks,)](
            parameter,
            parameter.grad,
            state["means"],
            state["means_scales"],
            state["roots"],
            state["roots_scales"],
            parameter.numel(),
            group["lr"],
            *group["betas"],
            group["eps"],
            state["step"],
            BLOCK=QUANTIZATION_BLOCK,
        )


def layer():
    return nn.Sequential(
        nn.LayerNorm(HIDDEN), nn.Linear(HIDDEN, 2 * HIDDEN), nn.GELU(), nn.Linear(2 * HIDDEN, HIDDEN)
    )


torch.manual_seed(0)
torch.set_float32_matmul_precision("high")
with torch.device("cuda"):
    model = nn.Sequential(*(layer() for _ in range(LAYERS)))
    inputs = torch.randn(BATCH, HIDDEN)
    targets = torch.randn(BATCH, HIDDEN)
optimizer = Adam8bit(model.parameters())


def step():
    nn.functional.mse_loss(model(inputs), targets).backward()
    optimizer.step()
    optimizer.zero_grad()


print_step_time(step, warm_up=WARM_UP_STEPS * [()], timed=STEPS * [()])
