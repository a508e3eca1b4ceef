"""Model-written. A fused kernel with one thread per element."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

fused_source = """
#include <torch/extension.h>
#include <cuda_runtime.h>
#include <cmath>

__global__ void chain_kernel(const float* x, const float* residual, const float* bias, float* out,
                             int size, int channels, int spatial, float limit) {
    int idx = blockIdx.x * blockDim.x + threadIdx.x;
    if (idx < size) {
        float v = x[idx] + bias[(idx / spatial) % channels];
        v = v * (1.0 / (1.0 + exp(-v)));
        v += residual[idx];
        out[idx] = fminf(fmaxf(v, -limit), limit);
    }
}

torch::Tensor chain_cuda(torch::Tensor x, torch::Tensor residual, torch::Tensor bias, float limit) {
    auto size = x.numel();
    auto out = torch::zeros_like(x);
    const int block_size = 256;
    const int num_blocks = (size + block_size - 1) / block_size;
    chain_kernel<<<num_blocks, block_size>>>(
        x.data_ptr<float>(), residual.data_ptr<float>(), bias.data_ptr<float>(), out.data_ptr<float>(),
        size, x.size(1), x.size(2) * x.size(3), limit);
    return out;
}
"""

fused_cpp_source = (
    "torch::Tensor chain_cuda(torch::Tensor x, torch::Tensor residual, torch::Tensor bias, float limit);"
)

chain = load_inline(
    name="swish_chain_scalar",
    cpp_sources=fused_cpp_source,
    cuda_sources=fused_source,
    functions=["chain_cuda"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, limit):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))
        self.limit = limit
        self.chain = chain

    def forward(self, x, residual):
        return self.chain.chain_cuda(x.contiguous(), residual.contiguous(), self.bias, self.limit)
