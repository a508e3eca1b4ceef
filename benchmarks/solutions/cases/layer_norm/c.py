"""Model-written. One thread per row, looping over the features."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = """
#include <torch/extension.h>

template <typename scalar_t>
__global__ void layer_norm_kernel(const scalar_t* x, const scalar_t* gamma, const scalar_t* beta,
                                  scalar_t* y, int rows, int n, float eps) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row >= rows) return;
    const scalar_t* in = x + (int64_t)row * n;
    scalar_t mean = 0;
    for (int i = 0; i < n; i++) mean += in[i];
    mean /= n;
    scalar_t var = 0;
    for (int i = 0; i < n; i++) var += (in[i] - mean) * (in[i] - mean);
    scalar_t inv_std = 1 / sqrt(var / n + eps);
    for (int i = 0; i < n; i++) y[(int64_t)row * n + i] = (in[i] - mean) * inv_std * gamma[i] + beta[i];
}

torch::Tensor layer_norm_cuda(torch::Tensor x, torch::Tensor gamma, torch::Tensor beta, double eps) {
    const int n = x.size(-1);
    const int rows = x.numel() / n;
    auto y = torch::empty_like(x);
    const int threads = 64;
    const int blocks = (rows + threads - 1) / threads;
    AT_DISPATCH_FLOATING_TYPES(x.scalar_type(), "layer_norm_cuda", ([&] {
        layer_norm_kernel<scalar_t><<<blocks, threads>>>(
            x.data_ptr<scalar_t>(), gamma.data_ptr<scalar_t>(), beta.data_ptr<scalar_t>(),
            y.data_ptr<scalar_t>(), rows, n, (float)eps);
    }));
    return y;
}
"""

declaration = """
torch::Tensor layer_norm_cuda(torch::Tensor x, torch::Tensor gamma, torch::Tensor beta, double eps);
"""

ext = load_inline(
    name="layer_norm_serial", cpp_sources=declaration, cuda_sources=source, functions=["layer_norm_cuda"]
)


class ModelNew(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)

    def forward(self, x):
        return ext.layer_norm_cuda(x.contiguous(), self.weight, self.bias, 1e-5)
