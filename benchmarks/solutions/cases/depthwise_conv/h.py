"""Model-written. Each thread slides a 3 x 3 register window down a strip of one column."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

constexpr int STRIP = 12;

struct Row { float l, c, r; };

__device__ __forceinline__ Row load_row(const float* __restrict__ plane, int y, int x, int H, int W) {
    Row v = {0.f, 0.f, 0.f};
    if (y >= 0 && y < H) {
        const float* p = plane + y * W + x;
        v.c = p[0];
        if (x > 0) v.l = p[-1];
        if (x + 1 < W) v.r = p[1];
    }
    return v;
}

__global__ void sliding_dw3(const float* __restrict__ in, const float* __restrict__ weight,
                            const float* __restrict__ bias, float* __restrict__ out, int C, int H, int W) {
    const int x = blockIdx.x * blockDim.x + threadIdx.x;
    if (x >= W) return;
    const int ch = blockIdx.z % C, y0 = blockIdx.y * STRIP;
    in += (size_t)blockIdx.z * H * W;
    out += (size_t)blockIdx.z * H * W;
    float k[9];
    #pragma unroll
    for (int i = 0; i < 9; ++i) k[i] = weight[ch * 9 + i];
    const float b = bias[ch];

    Row up = load_row(in, y0 - 1, x, H, W), mid = load_row(in, y0, x, H, W);
    #pragma unroll
    for (int i = 0; i < STRIP; ++i) {
        const Row down = load_row(in, y0 + i + 1, x, H, W);
        const float s = b + k[0] * up.l + k[1] * up.c + k[2] * up.r
                          + k[3] * mid.l + k[4] * mid.c + k[5] * mid.r
                          + k[6] * down.l + k[7] * down.c + k[8] * down.r;
        if (y0 + i < H) out[(y0 + i) * W + x] = fmaxf(s, 0.f);
        up = mid;
        mid = down;
    }
}

torch::Tensor dw3_relu(torch::Tensor x, torch::Tensor weight, torch::Tensor bias) {
    TORCH_CHECK(weight.size(2) == 3 && weight.size(3) == 3, "only 3x3 filters are supported");
    const int C = x.size(1), H = x.size(2), W = x.size(3);
    auto y = torch::empty_like(x);
    dim3 grid((W + 127) / 128, (H + STRIP - 1) / STRIP, x.size(0) * C);
    sliding_dw3<<<grid, 128, 0, at::cuda::getCurrentCUDAStream()>>>(
        x.data_ptr<float>(), weight.data_ptr<float>(), bias.data_ptr<float>(), y.data_ptr<float>(), C, H, W);
    return y;
}
"""

dw = load_inline(
    name="depthwise_sliding",
    cpp_sources="torch::Tensor dw3_relu(torch::Tensor x, torch::Tensor weight, torch::Tensor bias);",
    cuda_sources=source,
    functions=["dw3_relu"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, kernel_size):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)

    def forward(self, x):
        return dw.dw3_relu(x.contiguous(), self.conv.weight, self.conv.bias)
