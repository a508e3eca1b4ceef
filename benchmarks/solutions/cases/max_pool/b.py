"""Model-written. Specialised for 3 x 3 windows at stride 2, with two outputs per thread."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SRC = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

__global__ void __launch_bounds__(256)
pool3s2(const float* __restrict__ x, float2* __restrict__ y, int pairs, int H, int W) {
    const int id = blockIdx.x * 256 + threadIdx.x;
    if (id >= pairs) return;
    const int q = id % (W / 4);
    const int line = id / (W / 4);  // plane * (H / 2) + output row
    const bool top = line % (H / 2) == 0;

    float a = -INFINITY, b = -INFINITY;
#pragma unroll
    for (int dy = -1; dy <= 1; ++dy) {
        if (dy < 0 && top) continue;
        const float* p = x + (size_t)(2 * line + dy) * W + 4 * q;
        const float4 v = *reinterpret_cast<const float4*>(p);
        a = fmaxf(a, fmaxf(v.x, v.y));
        if (q > 0) a = fmaxf(a, p[-1]);
        b = fmaxf(fmaxf(b, v.y), fmaxf(v.z, v.w));
    }
    y[id] = make_float2(a, b);
}

torch::Tensor pool(torch::Tensor x) {
    const int H = x.size(2), W = x.size(3);
    TORCH_CHECK(H % 2 == 0 && W % 4 == 0, "height must be even and width a multiple of 4");
    auto y = torch::empty({x.size(0), x.size(1), H / 2, W / 2}, x.options());
    const int pairs = y.numel() / 2;
    pool3s2<<<(pairs + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), reinterpret_cast<float2*>(y.data_ptr<float>()), pairs, H, W);
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("pool", &pool); }
"""

fast_pool = load_inline(
    name="max_pool_3x3_stride2", cpp_sources="", cuda_sources=SRC, extra_cuda_cflags=["-O3"]
)


class ModelNew(nn.Module):
    def __init__(self, kernel_size, stride, padding):
        super().__init__()
        assert (kernel_size, stride, padding) == (3, 2, 1)

    def forward(self, x):
        return fast_pool.pool(x.contiguous())
