"""Model-written. One block per sample with a single online float4 pass, and a second kernel for the mean."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CUDA_SOURCE = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

namespace {

constexpr int kThreads = 256;

__device__ __forceinline__ void merge(float& m, float& s, float m2, float s2) {
    const float top = fmaxf(m, m2);
    s = s * __expf(m - top) + s2 * __expf(m2 - top);
    m = top;
}

__global__ void row_loss(const float* __restrict__ z, const int64_t* __restrict__ t, float* loss, int n) {
    __shared__ float ms[kThreads / 32], ss[kThreads / 32];
    z += (size_t)blockIdx.x * n;
    float m = -1e30f, s = 0.f;
    for (int i = threadIdx.x; i < n / 4; i += kThreads) {
        const float4 v = reinterpret_cast<const float4*>(z)[i];
        const float top = fmaxf(fmaxf(v.x, v.y), fmaxf(v.z, v.w));
        merge(m, s, top, __expf(v.x - top) + __expf(v.y - top) + __expf(v.z - top) + __expf(v.w - top));
    }
    for (int o = 16; o > 0; o >>= 1) {
        const float m2 = __shfl_xor_sync(0xffffffff, m, o);
        const float s2 = __shfl_xor_sync(0xffffffff, s, o);
        merge(m, s, m2, s2);
    }
    if (threadIdx.x % 32 == 0) {
        ms[threadIdx.x / 32] = m;
        ss[threadIdx.x / 32] = s;
    }
    __syncthreads();
    if (threadIdx.x == 0) {
        for (int w = 1; w < kThreads / 32; ++w) merge(m, s, ms[w], ss[w]);
        loss[blockIdx.x] = m + logf(s) - z[t[blockIdx.x]];
    }
}

__global__ void average(const float* __restrict__ loss, float* out, int n) {
    __shared__ float part[kThreads];
    float s = 0.f;
    for (int i = threadIdx.x; i < n; i += kThreads) s += loss[i];
    part[threadIdx.x] = s;
    for (int half = kThreads / 2; half > 0; half /= 2) {
        __syncthreads();
        if (threadIdx.x < half) part[threadIdx.x] += part[threadIdx.x + half];
    }
    if (threadIdx.x == 0) *out = part[0] / n;
}

}  // namespace

torch::Tensor mean_cross_entropy(torch::Tensor z, torch::Tensor t) {
    const int rows = z.size(0), n = z.size(1);
    TORCH_CHECK(n % 4 == 0, "the number of classes must be a multiple of 4");
    auto loss = torch::empty({rows}, z.options());
    auto out = torch::empty({}, z.options());
    auto stream = c10::cuda::getCurrentCUDAStream();
    row_loss<<<rows, kThreads, 0, stream>>>(z.data_ptr<float>(), t.data_ptr<int64_t>(),
                                            loss.data_ptr<float>(), n);
    average<<<1, kThreads, 0, stream>>>(loss.data_ptr<float>(), out.data_ptr<float>(), rows);
    return out;
}
"""

_loss = load_inline(
    name="cross_entropy_online",
    cpp_sources="torch::Tensor mean_cross_entropy(torch::Tensor z, torch::Tensor t);",
    cuda_sources=CUDA_SOURCE,
    functions=["mean_cross_entropy"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, predictions, targets):
        return _loss.mean_cross_entropy(predictions.contiguous(), targets)
