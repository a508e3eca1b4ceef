"""Model-written. Keeps torch's convolution and fuses only the bias and ReLU."""

import torch.nn as nn
import torch.nn.functional as F
import triton
import triton.language as tl


@triton.jit
def bias_relu_kernel(y_ptr, bias_ptr, n_channels, plane_size, BLOCK_SIZE: tl.constexpr):
    plane = tl.program_id(0)
    bias = tl.load(bias_ptr + plane % n_channels)
    for start in range(0, plane_size, BLOCK_SIZE):
        offs = start + tl.arange(0, BLOCK_SIZE)
        ptrs = y_ptr + plane * plane_size + offs
        tl.store(ptrs, tl.maximum(tl.load(ptrs, mask=offs < plane_size) + bias, 0.0), mask=offs < plane_size)


class ModelNew(nn.Module):
    def __init__(self, channels, kernel_size):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)

    def forward(self, x):
        y = F.conv2d(
            x, self.conv.weight, None, padding=self.conv.padding, groups=self.conv.groups
        ).contiguous()
        n, c, h, w = y.shape
        bias_relu_kernel[(n * c,)](y, self.conv.bias, c, h * w, BLOCK_SIZE=2048, num_warps=8)
        return y
