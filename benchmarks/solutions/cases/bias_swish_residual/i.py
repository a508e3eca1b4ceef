"""Model-written. Fuses the bias, Swish, the skip connection and the clamp, one block per plane."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

code = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

template <typename scalar_t>
__global__ void plane_kernel(const scalar_t* __restrict__ x, const scalar_t* __restrict__ bias,
                             scalar_t* __restrict__ y, int area, scalar_t limit) {
    const scalar_t b = bias[blockIdx.x];
    const size_t start = ((size_t)blockIdx.y * gridDim.x + blockIdx.x) * area;
    for (int i = threadIdx.x; i < area; i += blockDim.x) {
        const scalar_t skip = x[start + i];
        const scalar_t z = skip + b;
        const scalar_t v = z / (scalar_t(1) + exp(-z)) + skip;
        y[start + i] = v < -limit ? -limit : (v > limit ? limit : v);
    }
}

torch::Tensor swish_block(torch::Tensor x, torch::Tensor bias, double limit) {
    auto y = torch::empty_like(x);
    const dim3 grid(x.size(1), x.size(0));
    const int area = x.size(2) * x.size(3);
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "swish_block", [&] {
        plane_kernel<scalar_t><<<grid, 512, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<scalar_t>(), bias.data_ptr<scalar_t>(), y.data_ptr<scalar_t>(), area,
            static_cast<scalar_t>(limit));
    });
    return y;
}
"""

block = load_inline(
    name="swish_chain_planes",
    cpp_sources="torch::Tensor swish_block(torch::Tensor x, torch::Tensor bias, double limit);",
    cuda_sources=code,
    functions=["swish_block"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, limit):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))
        self.limit = limit

    def forward(self, x, residual):
        return block.swish_block(x.contiguous(), self.bias, self.limit)
