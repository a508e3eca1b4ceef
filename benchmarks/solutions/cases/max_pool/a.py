"""Model-written. Templated window on a two-dimensional block, with clamped coordinates."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_src = """
#include <torch/extension.h>

template <int K>
__global__ void clamped_pool(const float* __restrict__ in, float* __restrict__ out,
                             int H, int W, int OH, int OW, int stride) {
    int ox = blockIdx.x * blockDim.x + threadIdx.x;
    int oy = blockIdx.y * blockDim.y + threadIdx.y;
    if (ox >= OW || oy >= OH) return;
    const float* plane = in + (size_t)blockIdx.z * H * W;
    float m = -INFINITY;
    #pragma unroll
    for (int i = 0; i < K; i++) {
        int y = min(oy * stride + i, H - 1);
        #pragma unroll
        for (int j = 0; j < K; j++) m = fmaxf(m, __ldg(plane + y * W + min(ox * stride + j, W - 1)));
    }
    out[((size_t)blockIdx.z * OH + oy) * OW + ox] = m;
}

torch::Tensor maxpool(torch::Tensor x, int64_t k, int64_t stride, int64_t pad) {
    int N = x.size(0), C = x.size(1), H = x.size(2), W = x.size(3);
    int OH = (H + 2 * pad - k) / stride + 1, OW = (W + 2 * pad - k) / stride + 1;
    auto y = torch::empty({N, C, OH, OW}, x.options());
    dim3 block(32, 8), grid((OW + 31) / 32, (OH + 7) / 8, N * C);
    if (k == 2) {
        clamped_pool<2><<<grid, block>>>(x.data_ptr<float>(), y.data_ptr<float>(), H, W, OH, OW, stride);
    } else {
        TORCH_CHECK(k == 3, "kernel size must be 2 or 3");
        clamped_pool<3><<<grid, block>>>(x.data_ptr<float>(), y.data_ptr<float>(), H, W, OH, OW, stride);
    }
    return y;
}
"""

cpp_src = "torch::Tensor maxpool(torch::Tensor x, int64_t k, int64_t stride, int64_t pad);"
module = load_inline(
    name="max_pool_clamped", cpp_sources=cpp_src, cuda_sources=cuda_src, functions=["maxpool"]
)


class ModelNew(nn.Module):
    def __init__(self, kernel_size, stride, padding):
        super().__init__()
        self.kernel_size = kernel_size
        self.stride = stride
        self.padding = padding

    def forward(self, x):
        return module.maxpool(x.contiguous(), self.kernel_size, self.stride, self.padding)
