"""Model-written. A fused kernel on aligned four-element packs, which may straddle two channels."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

SRC = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

template <typename T, int N>
struct alignas(sizeof(T) * N) Pack { T v[N]; };

template <int N>
__global__ void packed_chain(const float* __restrict__ x, const float* __restrict__ r,
                             const float* __restrict__ bias, float* __restrict__ y,
                             unsigned packs, unsigned C, unsigned HW, float limit) {
    using P = Pack<float, N>;
    const unsigned p = blockIdx.x * blockDim.x + threadIdx.x;
    if (p >= packs) return;
    const P a = reinterpret_cast<const P*>(x)[p];
    const P b = reinterpret_cast<const P*>(r)[p];
    const unsigned plane = p * N / HW, left = (plane + 1) * HW - p * N;
    const float here = bias[plane % C], next = bias[(plane + 1) % C];
    P o;
#pragma unroll
    for (int i = 0; i < N; ++i) {
        const float z = a.v[i] + (i < left ? here : next);
        o.v[i] = fminf(fmaxf(__fdividef(z, 1.f + __expf(-z)) + b.v[i], -limit), limit);
    }
    reinterpret_cast<P*>(y)[p] = o;
}

torch::Tensor fused(torch::Tensor x, torch::Tensor r, torch::Tensor bias, double limit) {
    auto y = torch::empty_like(x);
    const unsigned n = x.numel(), C = x.size(1), HW = x.size(2) * x.size(3);
    const bool wide = n % 4 == 0 && HW >= 4;
    const unsigned packs = wide ? n / 4 : n;
    auto kernel = wide ? packed_chain<4> : packed_chain<1>;
    kernel<<<(packs + 255) / 256, 256, 0, c10::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), r.data_ptr<float>(), bias.data_ptr<float>(), y.data_ptr<float>(),
        packs, C, HW, static_cast<float>(limit));
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("fused", &fused); }
"""

_C = load_inline(name="swish_chain_packed", cpp_sources="", cuda_sources=SRC, extra_cuda_cflags=["-O3"])


class ModelNew(nn.Module):
    def __init__(self, channels, limit):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))
        self.limit = limit

    def forward(self, x, residual):
        return _C.fused(x.contiguous(), residual.contiguous(), self.bias, self.limit)
