"""Model-written. Splits the rows between blocks, which read float4 values and add their sums with atomics."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

CUDA = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

constexpr int kRowsPerBlock = 64;

__global__ void split_sum(const float4* __restrict__ x, float* __restrict__ out, int rows, int cols4) {
    const int c = blockIdx.x * blockDim.x + threadIdx.x;
    if (c >= cols4) return;
    const int begin = blockIdx.y * kRowsPerBlock;
    const int end = min(begin + kRowsPerBlock, rows);
    x += (size_t)blockIdx.z * rows * cols4 + c;
    float4 s = {0.f, 0.f, 0.f, 0.f};
    #pragma unroll 8
    for (int r = begin; r < end; ++r) {
        const float4 v = x[(size_t)r * cols4];
        s.x += v.x; s.y += v.y; s.z += v.z; s.w += v.w;
    }
    float* dst = out + ((size_t)blockIdx.z * cols4 + c) * 4;
    atomicAdd(dst, s.x);
    atomicAdd(dst + 1, s.y);
    atomicAdd(dst + 2, s.z);
    atomicAdd(dst + 3, s.w);
}

torch::Tensor sum_dim1(torch::Tensor x) {
    TORCH_CHECK(x.dim() == 3 && x.size(2) % 4 == 0, "expected [B, R, C] with C a multiple of 4");
    const int rows = x.size(1), cols4 = x.size(2) / 4;
    auto out = torch::zeros({x.size(0), 1, x.size(2)}, x.options());
    dim3 grid((cols4 + 63) / 64, (rows + kRowsPerBlock - 1) / kRowsPerBlock, x.size(0));
    split_sum<<<grid, 64, 0, at::cuda::getCurrentCUDAStream()>>>(
        reinterpret_cast<const float4*>(x.data_ptr<float>()), out.data_ptr<float>(), rows, cols4);
    return out;
}
"""


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        assert dim == 1
        self.ext = load_inline(
            name="sum_dim_split_rows",
            cpp_sources="torch::Tensor sum_dim1(torch::Tensor x);",
            cuda_sources=CUDA,
            functions=["sum_dim1"],
            extra_cuda_cflags=["-O3"],
        )

    def forward(self, x):
        return self.ext.sum_dim1(x.contiguous())
