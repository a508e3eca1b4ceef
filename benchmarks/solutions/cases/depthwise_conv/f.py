"""Model-written. Stages 16 x 32 tiles and the filter in shared memory."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

src = """
#include <torch/extension.h>

#define TW 32
#define TH 16

__global__ void tile_conv(const float* __restrict__ x, const float* __restrict__ w,
                          const float* __restrict__ b, float* __restrict__ y, int C, int H, int W) {
    __shared__ float tile[TH + 2][TW + 2];
    __shared__ float filt[9];
    const int tx = threadIdx.x, ty = threadIdx.y, tid = ty * TW + tx;
    const int gx = blockIdx.x * TW + tx, gy = blockIdx.y * TH + ty;
    const int c = blockIdx.z % C;
    const size_t at = ((size_t)blockIdx.z * H + gy) * W + gx;
    const bool inside = gx < W && gy < H;

    for (int i = tid; i < (TH + 2) * (TW + 2); i += TW * TH) tile[i / (TW + 2)][i % (TW + 2)] = 0.0f;
    if (tid < 9) filt[tid] = w[c * 9 + tid];
    __syncthreads();
    if (inside) tile[ty + 1][tx + 1] = x[at];
    __syncthreads();

    if (inside) {
        float s = b[c];
        #pragma unroll
        for (int t = 0; t < 9; t++) s = fmaf(tile[ty + t / 3][tx + t % 3], filt[t], s);
        y[at] = fmaxf(s, 0.0f);
    }
}

torch::Tensor conv_relu(torch::Tensor x, torch::Tensor w, torch::Tensor b) {
    int N = x.size(0), C = x.size(1), H = x.size(2), W = x.size(3);
    auto y = torch::empty_like(x);
    dim3 threads(TW, TH);
    dim3 blocks((W + TW - 1) / TW, (H + TH - 1) / TH, N * C);
    tile_conv<<<blocks, threads>>>(x.data_ptr<float>(), w.data_ptr<float>(), b.data_ptr<float>(),
                                   y.data_ptr<float>(), C, H, W);
    return y;
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("conv_relu", &conv_relu, "Depthwise 3x3 convolution with ReLU");
}
"""

ext = load_inline(name="depthwise_shared_tile", cpp_sources="", cuda_sources=src)


class ModelNew(nn.Module):
    def __init__(self, channels, kernel_size):
        super().__init__()
        assert kernel_size == 3
        self.conv = nn.Conv2d(channels, channels, kernel_size, padding=1, groups=channels)

    def forward(self, x):
        return ext.conv_relu(x.contiguous(), self.conv.weight, self.conv.bias)
