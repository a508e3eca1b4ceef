"""Model-written. One block per row, with the moments combined through shared-memory atomics."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

kernel_code = """
#include <torch/extension.h>
#include <cuda_runtime.h>

__global__ void ln_kernel(const float* __restrict__ x, const float* __restrict__ weight,
                          float* __restrict__ out, int hidden) {
    __shared__ float stats[2];
    if (threadIdx.x < 2) stats[threadIdx.x] = 0.0f;
    __syncthreads();

    const int offset = blockIdx.x * hidden;
    float sum = 0.0f, sum_sq = 0.0f;
    for (int i = threadIdx.x; i < hidden; i += blockDim.x) {
        float v = x[offset + i];
        sum += v;
        sum_sq += v * v;
    }
    for (int delta = 16; delta > 0; delta >>= 1) {
        sum += __shfl_down_sync(0xffffffff, sum, delta);
        sum_sq += __shfl_down_sync(0xffffffff, sum_sq, delta);
    }
    if (threadIdx.x % 32 == 0) {
        atomicAdd(&stats[0], sum);
        atomicAdd(&stats[1], sum_sq);
    }
    __syncthreads();

    float mean = stats[0] / hidden;
    float rstd = rsqrtf(stats[1] / hidden - mean * mean + 1e-5f);
    for (int i = threadIdx.x; i < hidden; i += blockDim.x)
        out[offset + i] = (x[offset + i] - mean) * rstd * weight[i];
}

torch::Tensor fused_layer_norm(torch::Tensor x, torch::Tensor weight) {
    auto out = torch::empty_like(x);
    int hidden = weight.numel();
    int rows = x.numel() / hidden;
    ln_kernel<<<rows, 256>>>(x.data_ptr<float>(), weight.data_ptr<float>(), out.data_ptr<float>(), hidden);
    return out;
}
"""

fused = load_inline(
    name="layer_norm_atomic_moments",
    cpp_sources="torch::Tensor fused_layer_norm(torch::Tensor x, torch::Tensor weight);",
    cuda_sources=kernel_code,
    functions=["fused_layer_norm"],
)


class ModelNew(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)

    def forward(self, x):
        return fused.fused_layer_norm(x, self.weight)
