"""Model-written. A 16 x 16 shared-memory matmul with the bias, GELU and the scaling applied at the end."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

fused_source = """
#include <torch/extension.h>
#include <cuda_runtime.h>
#include <math.h>

#define TILE_SIZE 16

__global__ void fused_linear_kernel(const float* x, const float* weight, const float* bias, float* out,
                                    int batch, int in_features, int out_features, float scale) {
    __shared__ float x_tile[TILE_SIZE][TILE_SIZE + 1];
    __shared__ float w_tile[TILE_SIZE][TILE_SIZE + 1];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE_SIZE + ty;
    int col = blockIdx.x * TILE_SIZE + tx;
    int w_row = blockIdx.x * TILE_SIZE + ty;

    float sum = 0.0f;
    for (int t = 0; t < (in_features + TILE_SIZE - 1) / TILE_SIZE; ++t) {
        int k = t * TILE_SIZE + tx;
        x_tile[ty][tx] = (row < batch && k < in_features) ? x[row * in_features + k] : 0.0f;
        w_tile[ty][tx] = (w_row < out_features && k < in_features) ? weight[w_row * in_features + k] : 0.0f;
        __syncthreads();
        for (int i = 0; i < TILE_SIZE; ++i) sum += x_tile[ty][i] * w_tile[tx][i];
        __syncthreads();
    }
    if (row < batch && col < out_features) {
        sum += bias[col];
        out[row * out_features + col] = scale * 0.5 * sum * (1.0 + erf(sum / sqrt(2.0)));
    }
}

torch::Tensor fused_linear(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, double scale) {
    auto batch = x.size(0);
    auto out_features = weight.size(0);
    auto out = torch::empty({batch, out_features}, x.options());
    dim3 block(TILE_SIZE, TILE_SIZE);
    dim3 grid((out_features + TILE_SIZE - 1) / TILE_SIZE, (batch + TILE_SIZE - 1) / TILE_SIZE);
    fused_linear_kernel<<<grid, block>>>(x.data_ptr<float>(), weight.data_ptr<float>(),
                                         bias.data_ptr<float>(), out.data_ptr<float>(),
                                         batch, x.size(1), out_features, scale);
    return out;
}
"""

fused_cpp_source = (
    "torch::Tensor fused_linear(torch::Tensor x, torch::Tensor weight, torch::Tensor bias, double scale);"
)

fused_ops = load_inline(
    name="linear_gelu_tiled",
    cpp_sources=fused_cpp_source,
    cuda_sources=fused_source,
    functions=["fused_linear"],
    verbose=False,
)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, scale):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = scale

    def forward(self, x):
        return fused_ops.fused_linear(x.contiguous(), self.linear.weight, self.linear.bias, self.scale)
