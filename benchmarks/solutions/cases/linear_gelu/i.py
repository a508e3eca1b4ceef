"""Model-written. Runs the matmul in torch, then one float4 kernel for the bias, GELU and the scaling."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

epilogue_source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <c10/cuda/CUDAGuard.h>

__device__ __forceinline__ float gelu(float v) { return 0.5f * v * (1.0f + erff(v * 0.70710678118f)); }

__global__ void epilogue_kernel(float4* y, const float4* __restrict__ bias, float scale,
                                int total, int cols) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < total; i += gridDim.x * blockDim.x) {
        float4 v = y[i];
        const float4 b = bias[i % cols];
        v.x = gelu(v.x + b.x) * scale;
        v.y = gelu(v.y + b.y) * scale;
        v.z = gelu(v.z + b.z) * scale;
        v.w = gelu(v.w + b.w) * scale;
        y[i] = v;
    }
}

void bias_gelu_scale_(torch::Tensor y, torch::Tensor bias, float scale) {
    TORCH_CHECK(y.is_contiguous() && y.size(1) % 4 == 0, "expected contiguous rows of 4n floats");
    const c10::cuda::CUDAGuard guard(y.device());
    const int total = y.numel() / 4;
    const int blocks = std::min((total + 255) / 256, 2048);
    epilogue_kernel<<<blocks, 256, 0, at::cuda::getCurrentCUDAStream()>>>(
        (float4*)y.data_ptr<float>(), (const float4*)bias.data_ptr<float>(), scale, total, y.size(1) / 4);
}
"""

epilogue = load_inline(
    name="linear_gelu_epilogue",
    cpp_sources="void bias_gelu_scale_(torch::Tensor y, torch::Tensor bias, float scale);",
    cuda_sources=epilogue_source,
    functions=["bias_gelu_scale_"],
)


class ModelNew(nn.Module):
    def __init__(self, in_features, out_features, scale):
        super().__init__()
        self.linear = nn.Linear(in_features, out_features)
        self.scale = scale

    def forward(self, x):
        y = torch.mm(x, self.linear.weight.t())
        epilogue.bias_gelu_scale_(y, self.linear.bias, self.scale)
        return y
