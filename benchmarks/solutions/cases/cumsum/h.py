"""Model-written. One thread scans one row sequentially."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

scan_source = """
#include <torch/extension.h>
#include <cuda_runtime.h>

__global__ void sequential_scan(const float* x, float* y, int rows, int cols) {
    int row = blockIdx.x * blockDim.x + threadIdx.x;
    if (row < rows) {
        float running = 0.0f;
        for (int j = 0; j < cols; j++) {
            running += x[row * cols + j];
            y[row * cols + j] = running;
        }
    }
}

torch::Tensor cumsum_cuda(torch::Tensor x) {
    const int rows = x.size(0);
    const int cols = x.size(1);
    auto y = torch::zeros_like(x);
    const int block_size = 128;
    const int num_blocks = (rows + block_size - 1) / block_size;
    sequential_scan<<<num_blocks, block_size>>>(x.data_ptr<float>(), y.data_ptr<float>(), rows, cols);
    cudaDeviceSynchronize();
    return y;
}
"""

scan = load_inline(
    name="cumsum_sequential",
    cpp_sources="torch::Tensor cumsum_cuda(torch::Tensor x);",
    cuda_sources=scan_source,
    functions=["cumsum_cuda"],
)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim
        self.scan = scan

    def forward(self, x):
        return self.scan.cumsum_cuda(x.contiguous())
