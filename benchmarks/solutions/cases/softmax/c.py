"""Model-written. One block per row, three passes, with tree reductions in shared memory."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

softmax_source = """
#include <torch/extension.h>
#include <cuda_runtime.h>
#include <cfloat>

#define THREADS 256

__global__ void softmax_kernel(const float* input, float* output, int dim) {
    __shared__ float sdata[THREADS];
    const float* in = input + (size_t)blockIdx.x * dim;
    float* out = output + (size_t)blockIdx.x * dim;
    int tid = threadIdx.x;

    float local_max = -FLT_MAX;
    for (int i = tid; i < dim; i += THREADS) local_max = fmaxf(local_max, in[i]);
    sdata[tid] = local_max;
    __syncthreads();
    for (int s = THREADS / 2; s > 0; s >>= 1) {
        if (tid < s) sdata[tid] = fmaxf(sdata[tid], sdata[tid + s]);
        __syncthreads();
    }
    float row_max = sdata[0];
    __syncthreads();

    float local_sum = 0.0f;
    for (int i = tid; i < dim; i += THREADS) {
        float e = expf(in[i] - row_max);
        out[i] = e;
        local_sum += e;
    }
    sdata[tid] = local_sum;
    __syncthreads();
    for (int s = THREADS / 2; s > 0; s >>= 1) {
        if (tid < s) sdata[tid] += sdata[tid + s];
        __syncthreads();
    }
    float row_sum = sdata[0];
    for (int i = tid; i < dim; i += THREADS) out[i] /= row_sum;
}

torch::Tensor softmax_cuda(torch::Tensor x) {
    auto out = torch::zeros_like(x);
    softmax_kernel<<<x.size(0), THREADS>>>(x.data_ptr<float>(), out.data_ptr<float>(), x.size(1));
    return out;
}
"""

softmax_cpp_source = "torch::Tensor softmax_cuda(torch::Tensor x);"

softmax = load_inline(
    name="softmax_tree",
    cpp_sources=softmax_cpp_source,
    cuda_sources=softmax_source,
    functions=["softmax_cuda"],
    verbose=False,
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.softmax = softmax

    def forward(self, x):
        return self.softmax.softmax_cuda(x)
