"""Model-written. Applies GELU and the scaling in place after torch's linear layer."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

code = """
#include <torch/extension.h>

template <typename scalar_t>
__global__ void activation_kernel(scalar_t* data, scalar_t scale, size_t size) {
    const size_t idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx < size) {
        const scalar_t v = data[idx];
        data[idx] = scale * scalar_t(0.5) * v * (scalar_t(1) + erf(v * scalar_t(0.7071067811865476)));
    }
}

torch::Tensor activation(torch::Tensor x, double scale) {
    const size_t size = x.numel();
    const int threads = 256;
    const int elements_per_block = threads * 4;
    const int blocks = (size + elements_per_block - 1) / elements_per_block;
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "activation", ([&] {
        activation_kernel<scalar_t><<<blocks, threads>>>(x.data_ptr<scalar_t>(), (scalar_t)scale, size);
    }));
    return x;
}
"""

act = load_inline(
    name="linear_gelu_inplace",
    cpp_sources="torch::Tensor activation(torch::Tensor x, double scale);",
    cuda_sources=code,
    functions=["activation"],
    extra_cuda_cflags=["-O2"],
)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, scale):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = scale

    def forward(self, x):
        return act.activation(self.linear(x), self.scale)
