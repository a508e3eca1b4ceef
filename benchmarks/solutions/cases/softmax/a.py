"""Model-written. Stages each row in shared memory with float4 loads and reduces it with warp shuffles."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CUDA_SRC = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

template <bool IS_MAX>
__device__ __forceinline__ float block_reduce(float v, float* scratch) {
    #pragma unroll
    for (int o = 16; o > 0; o >>= 1) {
        float other = __shfl_xor_sync(0xffffffff, v, o);
        v = IS_MAX ? fmaxf(v, other) : v + other;
    }
    if ((threadIdx.x & 31) == 0) scratch[threadIdx.x >> 5] = v;
    __syncthreads();
    v = scratch[0];
    for (int w = 1; w < (blockDim.x >> 5); ++w) v = IS_MAX ? fmaxf(v, scratch[w]) : v + scratch[w];
    return v;
}

__global__ void staged_softmax(const float4* __restrict__ x, float4* __restrict__ y, int n4) {
    extern __shared__ float4 row[];
    __shared__ float maxes[32], sums[32];
    const size_t base = (size_t)blockIdx.x * n4;

    float m = -INFINITY;
    for (int i = threadIdx.x; i < n4; i += blockDim.x) {
        float4 v = x[base + i];
        row[i] = v;
        m = fmaxf(m, fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w)));
    }
    m = block_reduce<true>(m, maxes);

    float s = 0.f;
    for (int i = threadIdx.x; i < n4; i += blockDim.x) {
        float4 v = row[i];
        v = make_float4(__expf(v.x - m), __expf(v.y - m), __expf(v.z - m), __expf(v.w - m));
        row[i] = v;
        s += (v.x + v.y) + (v.z + v.w);
    }
    const float inv = 1.f / block_reduce<false>(s, sums);

    for (int i = threadIdx.x; i < n4; i += blockDim.x) {
        float4 v = row[i];
        y[base + i] = make_float4(v.x * inv, v.y * inv, v.z * inv, v.w * inv);
    }
}

torch::Tensor forward(torch::Tensor x) {
    TORCH_CHECK(x.is_cuda() && x.is_contiguous(), "x must be a contiguous CUDA tensor");
    const int rows = x.size(0), cols = x.size(1);
    TORCH_CHECK(cols % 4 == 0 && cols <= 12000, "unsupported row length");
    auto y = torch::empty_like(x);
    staged_softmax<<<rows, 256, cols * sizeof(float), c10::cuda::getCurrentCUDAStream()>>>(
        reinterpret_cast<const float4*>(x.data_ptr<float>()),
        reinterpret_cast<float4*>(y.data_ptr<float>()), cols / 4);
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("forward", &forward, "Row softmax (CUDA)");
}
"""

_ext = load_inline(name="softmax_staged", cpp_sources="", cuda_sources=CUDA_SRC, extra_cuda_cflags=["-O3"])


class ModelNew(nn.Module):
    def forward(self, x):
        return _ext.forward(x.contiguous())
