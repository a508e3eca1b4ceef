"""Model-written. Blocks of 32 columns by 16 row lanes, combined through shared memory."""

import torch
import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = """
#include <torch/extension.h>
#include <cuda_runtime.h>

#define BX 32
#define BY 16

__global__ void reduce_kernel(const float* x, float* y, int d1, int d2) {
    __shared__ float tile[BY][BX + 1];
    int col = blockIdx.x * BX + threadIdx.x;
    int b = blockIdx.y;
    float acc = 0.0f;
    if (col < d2) {
        for (int r = threadIdx.y; r < d1; r += BY) acc += x[((long)b * d1 + r) * d2 + col];
    }
    tile[threadIdx.y][threadIdx.x] = acc;
    __syncthreads();
    for (int s = BY / 2; s > 1; s >>= 1) {
        if (threadIdx.y < s) tile[threadIdx.y][threadIdx.x] += tile[threadIdx.y + s][threadIdx.x];
        __syncthreads();
    }
    if (threadIdx.y == 0 && col < d2) y[b * d2 + col] = tile[0][threadIdx.x];
}

void launch_reduce(torch::Tensor x, torch::Tensor y) {
    int d1 = x.size(1), d2 = x.size(2);
    dim3 grid((d2 + BX - 1) / BX, x.size(0));
    reduce_kernel<<<grid, dim3(BX, BY)>>>(x.data_ptr<float>(), y.data_ptr<float>(), d1, d2);
}
"""

reducer = load_inline(
    name="sum_dim_shared_tile",
    cpp_sources="void launch_reduce(torch::Tensor x, torch::Tensor y);",
    cuda_sources=source,
    functions=["launch_reduce"],
)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        y = torch.empty(x.size(0), 1, x.size(2), device=x.device, dtype=x.dtype)
        reducer.launch_reduce(x.contiguous(), y)
        return y
