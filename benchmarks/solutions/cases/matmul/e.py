"""Model-written. Each thread computes a 4 x 4 patch of the product from float4 loads along K."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

src = r"""
#include <torch/extension.h>

template <int P>
__global__ void patch_gemm(const float4* __restrict__ a, const float4* __restrict__ b,
                           float* __restrict__ c, int m, int n, int k4) {
    const int i0 = (blockIdx.y * blockDim.y + threadIdx.y) * P;
    const int j0 = (blockIdx.x * blockDim.x + threadIdx.x) * P;
    if (i0 >= m || j0 >= n) return;
    float out[P][P] = {};
    for (int k = 0; k < k4; ++k) {
        float4 u[P], v[P];
#pragma unroll
        for (int p = 0; p < P; ++p) {
            u[p] = __ldg(a + (i0 + p) * k4 + k);
            v[p] = __ldg(b + (j0 + p) * k4 + k);
        }
#pragma unroll
        for (int p = 0; p < P; ++p)
#pragma unroll
            for (int q = 0; q < P; ++q)
                out[p][q] += u[p].x * v[q].x + u[p].y * v[q].y + u[p].z * v[q].z + u[p].w * v[q].w;
    }
#pragma unroll
    for (int p = 0; p < P; ++p)
#pragma unroll
        for (int q = 0; q < P; ++q) c[(i0 + p) * n + j0 + q] = out[p][q];
}

torch::Tensor multiply(torch::Tensor a, torch::Tensor b) {
    const int m = a.size(0), k = a.size(1), n = b.size(1);
    TORCH_CHECK(m % 4 == 0 && n % 4 == 0 && k % 4 == 0, "sizes must be multiples of 4");
    auto c = torch::empty({m, n}, a.options());
    const dim3 threads(8, 16);
    const dim3 blocks((n + 31) / 32, (m + 63) / 64);
    patch_gemm<4><<<blocks, threads>>>((const float4*)a.data_ptr(), (const float4*)b.data_ptr(),
                                       c.data_ptr<float>(), m, n, k / 4);
    return c;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) { m.def("multiply", &multiply); }
"""

patch = load_inline(name="matmul_patches", cpp_sources=[], cuda_sources=[src], extra_cuda_cflags=["-O3"])


class ModelNew(nn.Module):
    def forward(self, A, B):
        return patch.multiply(A.contiguous(), B.contiguous())
