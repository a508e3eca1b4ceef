"""Model-written. One warp per row, scanning 128 values a step with float4 loads and shuffles."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

KERNEL = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

constexpr unsigned FULL = 0xffffffffu;
constexpr int WARPS = 4;

__global__ void warp_scan_rows(const float4* __restrict__ in, float4* __restrict__ out, int rows, int n4) {
    const int lane = threadIdx.x & 31;
    const int row = blockIdx.x * WARPS + (threadIdx.x >> 5);
    if (row >= rows) return;
    in += (size_t)row * n4;
    out += (size_t)row * n4;

    float carry = 0.f;
    for (int base = 0; base < n4; base += 32) {
        const int i = base + lane;
        float4 v = i < n4 ? in[i] : make_float4(0.f, 0.f, 0.f, 0.f);
        v.y += v.x;
        v.z += v.y;
        v.w += v.z;
        float inclusive = v.w;
        #pragma unroll
        for (int d = 1; d < 32; d <<= 1) {
            const float below = __shfl_up_sync(FULL, inclusive, d);
            if (lane >= d) inclusive += below;
        }
        const float before = carry + (inclusive - v.w);
        if (i < n4) out[i] = make_float4(v.x + before, v.y + before, v.z + before, v.w + before);
        carry += __shfl_sync(FULL, inclusive, 31);
    }
}

torch::Tensor scan_rows(const torch::Tensor& x) {
    TORCH_CHECK(x.dim() == 2 && x.size(1) % 4 == 0, "rows must hold a multiple of 4 values");
    auto y = torch::empty_like(x);
    const int rows = x.size(0);
    warp_scan_rows<<<(rows + WARPS - 1) / WARPS, WARPS * 32, 0, c10::cuda::getCurrentCUDAStream()>>>(
        reinterpret_cast<const float4*>(x.data_ptr<float>()), reinterpret_cast<float4*>(y.data_ptr<float>()),
        rows, x.size(1) / 4);
    return y;
}
"""

lib = load_inline(
    "cumsum_warp_float4",
    "torch::Tensor scan_rows(const torch::Tensor& x);",
    KERNEL,
    functions=["scan_rows"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        assert dim == 1

    def forward(self, x):
        return lib.scan_rows(x.contiguous())
