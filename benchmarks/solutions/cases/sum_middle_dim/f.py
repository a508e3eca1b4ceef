"""Model-written. One thread per output element, walking down the reduced dimension."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

sum_source = """
#include <torch/extension.h>

template <typename scalar_t>
__global__ void sum_dim_kernel(const scalar_t* __restrict__ input, scalar_t* __restrict__ output,
                               int64_t outer, int64_t size, int64_t inner) {
    int64_t idx = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (idx >= outer * inner) return;
    const scalar_t* p = input + (idx / inner) * size * inner + idx % inner;
    scalar_t total = 0;
    for (int64_t i = 0; i < size; ++i) total += p[i * inner];
    output[idx] = total;
}

torch::Tensor sum_dim(torch::Tensor input, int64_t dim) {
    auto sizes = input.sizes().vec();
    int64_t outer = 1, inner = 1, size = sizes[dim];
    for (int64_t d = 0; d < dim; ++d) outer *= sizes[d];
    for (int64_t d = dim + 1; d < input.dim(); ++d) inner *= sizes[d];
    sizes[dim] = 1;
    auto output = torch::empty(sizes, input.options());
    const int threads = 256;
    const int blocks = (outer * inner + threads - 1) / threads;
    AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "sum_dim", [&] {
        sum_dim_kernel<scalar_t><<<blocks, threads>>>(
            input.data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), outer, size, inner);
    });
    return output;
}
"""

sum_ext = load_inline(
    name="sum_dim_serial",
    cpp_sources="torch::Tensor sum_dim(torch::Tensor input, int64_t dim);",
    cuda_sources=sum_source,
    functions=["sum_dim"],
)


class ModelNew(nn.Module):
    def __init__(self, dim: int):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        return sum_ext.sum_dim(x.contiguous(), self.dim)
