"""The job, in KernelBench's format: divide each row by its root mean square."""

import torch


class Model(torch.nn.Module):
    def forward(self, x):
        return x * torch.rsqrt(x.square().mean(1, keepdim=True) + 1e-6)


def get_inputs():
    return [torch.randn(4096, 3000)]


def get_init_inputs():
    return []
