"""Model-written. One thread per class, with a shared-memory reduction and an atomic mean."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

source = """
#include <torch/extension.h>

__global__ void ce_block_kernel(const float* logits, const int64_t* labels, float* loss, int B, int C) {
    extern __shared__ float buf[];
    const int t = threadIdx.x;
    const float* row = logits + (int64_t)blockIdx.x * C;
    const float pivot = row[labels[blockIdx.x]];

    // The loss is log(sum(exp(z - z_target))), which needs no separate maximum.
    buf[t] = t < C ? __expf(row[t] - pivot) : 0.0f;
    __syncthreads();
    for (unsigned int s = blockDim.x / 2; s > 0; s >>= 1) {
        if (t < s) buf[t] += buf[t + s];
        __syncthreads();
    }
    if (t == 0) atomicAdd(loss, __logf(buf[0]) / B);
}

torch::Tensor ce_forward(torch::Tensor logits, torch::Tensor labels) {
    const int B = logits.size(0), C = logits.size(1);
    int threads = 32;
    while (threads < C && threads < 1024) threads *= 2;
    auto loss = torch::zeros({}, logits.options());
    ce_block_kernel<<<B, threads, threads * sizeof(float)>>>(
        logits.data_ptr<float>(), labels.data_ptr<int64_t>(), loss.data_ptr<float>(), B, C);
    return loss;
}
"""

ce_module = load_inline(
    name="cross_entropy_block",
    cpp_sources="torch::Tensor ce_forward(torch::Tensor logits, torch::Tensor labels);",
    cuda_sources=source,
    functions=["ce_forward"],
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.ce = ce_module

    def forward(self, predictions, targets):
        return self.ce.ce_forward(predictions.contiguous(), targets)
