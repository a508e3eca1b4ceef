"""Model-written. Row softmax with shuffle reductions and no shared memory."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_source = """
#include <torch/extension.h>

__inline__ __device__ float warpMax(float v) {
    for (int d = 16; d > 0; d /= 2) v = fmaxf(v, __shfl_xor_sync(0xffffffff, v, d));
    return v;
}

__inline__ __device__ float warpSum(float v) {
    for (int d = 16; d > 0; d /= 2) v += __shfl_xor_sync(0xffffffff, v, d);
    return v;
}

__global__ void shuffleSoftmax(const float* __restrict__ x, float* __restrict__ y, int cols) {
    x += blockIdx.x * cols;
    y += blockIdx.x * cols;
    float m = -1e30f;
    for (int c = threadIdx.x; c < cols; c += blockDim.x) m = fmaxf(m, x[c]);
    m = warpMax(m);
    float s = 0.0f;
    for (int c = threadIdx.x; c < cols; c += blockDim.x) s += __expf(x[c] - m);
    s = warpSum(s);
    for (int c = threadIdx.x; c < cols; c += blockDim.x) y[c] = __expf(x[c] - m) / s;
}

torch::Tensor row_softmax(torch::Tensor x) {
    TORCH_CHECK(x.dim() == 2, "expected a matrix");
    auto y = torch::empty_like(x);
    const int rows = x.size(0);
    const int cols = x.size(1);
    shuffleSoftmax<<<rows, 256>>>(x.data_ptr<float>(), y.data_ptr<float>(), cols);
    return y;
}
"""

module = load_inline(
    name="softmax_shuffle",
    cpp_sources="torch::Tensor row_softmax(torch::Tensor x);",
    cuda_sources=cuda_source,
    functions=["row_softmax"],
    extra_cuda_cflags=["-O3", "--use_fast_math"],
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, x):
        return module.row_softmax(x.contiguous())
