"""Model-written. One warp per row, which it keeps in registers as float4 values."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_src = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

__device__ __forceinline__ float warp_allreduce(float v) {
#pragma unroll
    for (int m = 16; m >= 1; m >>= 1) v += __shfl_xor_sync(0xffffffffu, v, m);
    return v;
}

template <int VECS>
__global__ void __launch_bounds__(128) ln_warp(const float4* __restrict__ x, const float4* __restrict__ w,
                                               const float4* __restrict__ b, float4* __restrict__ y,
                                               int rows) {
    constexpr float inv_n = 1.0f / (VECS * 128);
    const int row = blockIdx.x * blockDim.y + threadIdx.y;
    if (row >= rows) return;
    const size_t base = (size_t)row * VECS * 32 + threadIdx.x;

    float4 v[VECS];
    float sum = 0.f;
#pragma unroll
    for (int i = 0; i < VECS; ++i) {
        v[i] = x[base + i * 32];
        sum += v[i].x + v[i].y + v[i].z + v[i].w;
    }
    const float mean = warp_allreduce(sum) * inv_n;
    float sq = 0.f;
#pragma unroll
    for (int i = 0; i < VECS; ++i) {
        v[i].x -= mean; v[i].y -= mean; v[i].z -= mean; v[i].w -= mean;
        sq += v[i].x * v[i].x + v[i].y * v[i].y + v[i].z * v[i].z + v[i].w * v[i].w;
    }
    const float r = rsqrtf(warp_allreduce(sq) * inv_n + 1e-5f);
#pragma unroll
    for (int i = 0; i < VECS; ++i) {
        const float4 g = w[i * 32 + threadIdx.x], s = b[i * 32 + threadIdx.x];
        y[base + i * 32] = make_float4(v[i].x * r * g.x + s.x, v[i].y * r * g.y + s.y,
                                       v[i].z * r * g.z + s.z, v[i].w * r * g.w + s.w);
    }
}

torch::Tensor ln_forward(torch::Tensor x, torch::Tensor w, torch::Tensor b) {
    TORCH_CHECK(x.scalar_type() == torch::kFloat32, "float32 only");
    const int n = x.size(-1);
    const int rows = x.numel() / n;
    auto y = torch::empty_like(x);
    auto stream = at::cuda::getCurrentCUDAStream();
    dim3 block(32, 4), grid((rows + 3) / 4);
    auto xp = (const float4*)x.data_ptr<float>();
    auto wp = (const float4*)w.data_ptr<float>();
    auto bp = (const float4*)b.data_ptr<float>();
    auto yp = (float4*)y.data_ptr<float>();
    switch (n) {
        case 768: ln_warp<6><<<grid, block, 0, stream>>>(xp, wp, bp, yp, rows); break;
        case 1024: ln_warp<8><<<grid, block, 0, stream>>>(xp, wp, bp, yp, rows); break;
        case 1536: ln_warp<12><<<grid, block, 0, stream>>>(xp, wp, bp, yp, rows); break;
        default: TORCH_CHECK(false, "unsupported hidden size ", n);
    }
    return y;
}
"""

ln = load_inline(
    name="layer_norm_warp_rows",
    cpp_sources=["torch::Tensor ln_forward(torch::Tensor x, torch::Tensor w, torch::Tensor b);"],
    cuda_sources=[cuda_src],
    functions=["ln_forward"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)

    def forward(self, x):
        return ln.ln_forward(x.contiguous(), self.weight, self.bias)
