"""Model-written. Each thread produces four neighbouring outputs from float4 loads."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>

__global__ void dw_quad(const float* __restrict__ x, const float* __restrict__ w, const float* __restrict__ b,
                        float* __restrict__ y, int quads, int C, int H, int W) {
    const int q = blockIdx.x * blockDim.x + threadIdx.x;
    if (q >= quads) return;
    const int e = q * 4, col = e % W, row = e / W % H, c = e / (W * H) % C;
    float4 o = make_float4(b[c], b[c], b[c], b[c]);
#pragma unroll
    for (int d = -1; d <= 1; ++d) {
        if (row + d < 0 || row + d >= H) continue;
        const float* p = x + e + d * W;
        const float* k = w + c * 9 + (d + 1) * 3;
        const float4 v = *(const float4*)p;
        const float left = col > 0 ? p[-1] : 0.f, right = col + 4 < W ? p[4] : 0.f;
        o.x += k[0] * left + k[1] * v.x + k[2] * v.y;
        o.y += k[0] * v.x + k[1] * v.y + k[2] * v.z;
        o.z += k[0] * v.y + k[1] * v.z + k[2] * v.w;
        o.w += k[0] * v.z + k[1] * v.w + k[2] * right;
    }
    *(float4*)(y + e) = o;
}

torch::Tensor dwconv(torch::Tensor x, torch::Tensor w, torch::Tensor b) {
    TORCH_CHECK(x.size(3) % 4 == 0 && w.size(3) == 3, "needs 3x3 filters and a width divisible by 4");
    auto y = torch::empty_like(x);
    const int quads = x.numel() / 4;
    cudaStream_t stream = c10::cuda::getCurrentCUDAStream();
    dw_quad<<<(quads + 255) / 256, 256, 0, stream>>>(x.data_ptr<float>(), w.data_ptr<float>(),
        b.data_ptr<float>(), y.data_ptr<float>(), quads, x.size(1), x.size(2), x.size(3));
    return y;
}
"""

kernels = load_inline(
    name="depthwise_quads",
    cpp_sources="torch::Tensor dwconv(torch::Tensor x, torch::Tensor w, torch::Tensor b);",
    cuda_sources=cuda_source,
    functions=["dwconv"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, kernel_size):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)

    def forward(self, x):
        return kernels.dwconv(x.contiguous(), self.conv.weight, self.conv.bias)
