"""Model-written. One thread per float4 of a row, with a two-level shuffle reduction."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

src = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

__device__ float block_sum(float v) {
    __shared__ float partial[32];
    const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
    for (int o = 16; o; o >>= 1) v += __shfl_xor_sync(~0u, v, o);
    __syncthreads();
    if (lane == 0) partial[warp] = v;
    __syncthreads();
    v = lane < blockDim.x / 32 ? partial[lane] : 0.f;
    for (int o = 16; o; o >>= 1) v += __shfl_xor_sync(~0u, v, o);
    return v;
}

__global__ void ln_vec4(const float* x, const float* g, const float* b, float* y, int n, float eps) {
    const size_t i = (size_t)blockIdx.x * blockDim.x + threadIdx.x;
    float4 v = reinterpret_cast<const float4*>(x)[i];
    const float mu = block_sum(v.x + v.y + v.z + v.w) / n;
    v = make_float4(v.x - mu, v.y - mu, v.z - mu, v.w - mu);
    const float var = block_sum(v.x * v.x + v.y * v.y + v.z * v.z + v.w * v.w) / (n - 1);
    const float k = rsqrtf(var + eps);
    const float4 gg = reinterpret_cast<const float4*>(g)[threadIdx.x];
    const float4 bb = reinterpret_cast<const float4*>(b)[threadIdx.x];
    reinterpret_cast<float4*>(y)[i] = make_float4(fmaf(v.x * k, gg.x, bb.x), fmaf(v.y * k, gg.y, bb.y),
                                                  fmaf(v.z * k, gg.z, bb.z), fmaf(v.w * k, gg.w, bb.w));
}

at::Tensor run(const at::Tensor& x, const at::Tensor& g, const at::Tensor& b, double eps) {
    const int n = x.size(-1);
    TORCH_CHECK(n % 128 == 0 && n <= 4096, "hidden size must be a multiple of 128, at most 4096");
    at::Tensor y = at::empty_like(x);
    ln_vec4<<<x.numel() / n, n / 4, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), g.data_ptr<float>(), b.data_ptr<float>(), y.data_ptr<float>(), n, eps);
    return y;
}
"""

binding = r"""
#include <torch/extension.h>
at::Tensor run(const at::Tensor& x, const at::Tensor& g, const at::Tensor& b, double eps);
PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("run", &run); }
"""

op = load_inline(name="layer_norm_vec4", cpp_sources=binding, cuda_sources=src)


class ModelNew(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)

    def forward(self, x):
        return op.run(x.contiguous(), self.weight, self.bias, 1e-5)
