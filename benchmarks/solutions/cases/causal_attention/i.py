"""Model-written. Torch's matmuls around an in-place causal softmax with one warp per row."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

softmax_src = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

constexpr int PER_LANE = 32;

__global__ void masked_softmax(__half* scores, int rows, int n) {
    const int row = blockIdx.x * 4 + threadIdx.x / 32, lane = threadIdx.x % 32;
    if (row >= rows) return;
    __half* p = scores + (size_t)row * n;
    const int last = row % n;

    float x[PER_LANE], top = -INFINITY, sum = 0.f;
    #pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
        const int j = i * 32 + lane;
        x[i] = j <= last ? __half2float(p[j]) : -INFINITY;
        top = fmaxf(top, x[i]);
    }
    for (int o = 16; o; o /= 2) top = fmaxf(top, __shfl_xor_sync(0xffffffff, top, o));
    #pragma unroll
    for (int i = 0; i < PER_LANE; ++i) {
        x[i] = __expf(x[i] - top);
        sum += x[i];
    }
    for (int o = 16; o; o /= 2) sum += __shfl_xor_sync(0xffffffff, sum, o);
    const float inv = 1.f / sum;
    #pragma unroll
    for (int i = 0; i < PER_LANE; ++i)
        if (i * 32 + lane < n) p[i * 32 + lane] = __float2half(x[i] * inv);
}

void masked_softmax_(torch::Tensor scores) {
    const int n = scores.size(-1), rows = scores.numel() / n;
    TORCH_CHECK(scores.is_contiguous() && n <= 32 * PER_LANE, "expected contiguous rows of at most 1024");
    masked_softmax<<<(rows + 3) / 4, 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        reinterpret_cast<__half*>(scores.data_ptr<at::Half>()), rows, n);
}
"""

ext = load_inline(
    name="attention_masked_softmax",
    cpp_sources="void masked_softmax_(torch::Tensor scores);",
    cuda_sources=softmax_src,
    functions=["masked_softmax_"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, Q, K, V):
        scores = Q @ K.transpose(-1, -2)
        ext.masked_softmax_(scores)
        return scores @ V
