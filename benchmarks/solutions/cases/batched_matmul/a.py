"""Model-written. Packed half2 multiply-adds, with eight rows and two columns per thread."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

src = r"""
#include <torch/extension.h>
#include <cuda_fp16.h>

template <int ROWS>
__global__ void bmm_half2(const half* __restrict__ a, const half2* __restrict__ b, half2* __restrict__ c,
                          int m, int k, int n2) {
    const int j = blockIdx.x * blockDim.x + threadIdx.x;
    if (j >= n2) return;
    const size_t first_row = (size_t)blockIdx.z * m + blockIdx.y * ROWS;
    b += (size_t)blockIdx.z * k * n2 + j;
    half2 acc[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; ++r) acc[r] = __float2half2_rn(0.f);
#pragma unroll 4
    for (int p = 0; p < k; ++p) {
        const half2 bv = b[p * n2];
#pragma unroll
        for (int r = 0; r < ROWS; ++r) acc[r] = __hfma2(__half2half2(a[(first_row + r) * k + p]), bv, acc[r]);
    }
#pragma unroll
    for (int r = 0; r < ROWS; ++r) c[(first_row + r) * n2 + j] = acc[r];
}

torch::Tensor forward(torch::Tensor a, torch::Tensor b) {
    const int batch = a.size(0), m = a.size(1), k = a.size(2), n = b.size(2);
    TORCH_CHECK(m % 8 == 0 && n % 2 == 0);
    auto c = torch::empty({batch, m, n}, a.options());
    dim3 grid((n / 2 + 63) / 64, m / 8, batch);
    bmm_half2<8><<<grid, 64>>>(static_cast<const half*>(a.data_ptr()),
                               static_cast<const half2*>(b.data_ptr()),
                               static_cast<half2*>(c.data_ptr()), m, k, n / 2);
    return c;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, mod) {
    mod.def("forward", &forward, "half2 batched matmul");
}
"""

ext = load_inline(name="bmm_packed_half2", cpp_sources="", cuda_sources=src, with_cuda=True)


class ModelNew(nn.Module):
    def forward(self, A, B):
        return ext.forward(A.contiguous(), B.contiguous())
