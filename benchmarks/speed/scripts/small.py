"""The snake activation of a vocoder: one kernel, launched once."""

import torch
import triton
import triton.language as tl


@triton.jit
def snake(x, alpha, y, length, BLOCK: tl.constexpr):
    channel = tl.program_id(0)
    steps = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(x + channel * length + steps, mask=steps < length)
    frequency = tl.load(alpha + channel)
    wave = tl.sin(frequency * values)
    tl.store(y + channel * length + steps, values + wave * wave / frequency, mask=steps < length)


def forward(x, alpha):
    channels, length = x.shape
    y = torch.empty_like(x)
    snake[lambda meta: (channels, triton.cdiv(length, meta["BLOCK"]))](x, alpha, y, length, BLOCK=256)
    return y


def inputs(device):
    return torch.randn(96, 24000, device=device), torch.ones(96, device=device)


if __name__ == "__main__":
    forward(*inputs("cuda"))
