"""Model-written. A fused float4 kernel with a grid-stride loop."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_src = """
#include <torch/extension.h>

__device__ inline float apply(float x, float b, float r, float lim) {
    x += b;
    return fmaxf(-lim, fminf(lim, x / (1.0f + __expf(-x)) + r));
}

__global__ void vec_kernel(const float4* __restrict__ x, const float4* __restrict__ res,
                           const float* __restrict__ bias, float4* __restrict__ out,
                           int n4, int C, int HW, float lim) {
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n4; i += blockDim.x * gridDim.x) {
        const float b = bias[(i * 4 / HW) % C];
        const float4 a = x[i], r = res[i];
        out[i] = make_float4(apply(a.x, b, r.x, lim), apply(a.y, b, r.y, lim),
                             apply(a.z, b, r.z, lim), apply(a.w, b, r.w, lim));
    }
}

torch::Tensor bias_swish_add(torch::Tensor x, torch::Tensor res, torch::Tensor bias, double lim) {
    TORCH_CHECK(x.numel() % 4 == 0, "the number of elements must be a multiple of 4");
    auto out = torch::empty_like(x);
    vec_kernel<<<132 * 8, 256>>>((const float4*)x.data_ptr<float>(), (const float4*)res.data_ptr<float>(),
                                 bias.data_ptr<float>(), (float4*)out.data_ptr<float>(),
                                 x.numel() / 4, x.size(1), x.size(2) * x.size(3), lim);
    return out;
}
"""

cpp_src = "torch::Tensor bias_swish_add(torch::Tensor x, torch::Tensor res, torch::Tensor bias, double lim);"

ops = load_inline(
    name="swish_chain_float4",
    cpp_sources=cpp_src,
    cuda_sources=cuda_src,
    functions=["bias_swish_add"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, limit):
        super().__init__()
        self.bias = nn.Parameter(torch.randn(channels, 1, 1))
        self.limit = limit

    def forward(self, x, residual):
        return ops.bias_swish_add(x.contiguous(), residual.contiguous(), self.bias, self.limit)
