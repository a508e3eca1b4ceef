"""Model-written. One warp per sample, in two passes over its logits."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

ce_source = """
#include <torch/extension.h>
#include <cuda_runtime.h>

__global__ void ce_warp_kernel(const float* __restrict__ logits, const int64_t* __restrict__ targets,
                               float* __restrict__ losses, int batch, int classes) {
    int sample = (blockIdx.x * blockDim.x + threadIdx.x) / warpSize;
    int lane = threadIdx.x % warpSize;
    if (sample >= batch) return;
    const float* row = logits + (size_t)sample * classes;

    float max_logit = -INFINITY;
    for (int j = lane; j < classes; j += warpSize) max_logit = fmaxf(max_logit, row[j]);
    for (int offset = 16; offset > 0; offset /= 2)
        max_logit = fmaxf(max_logit, __shfl_down_sync(0xffffffff, max_logit, offset));
    max_logit = __shfl_sync(0xffffffff, max_logit, 0);

    float sum_exp = 0.0f;
    for (int j = lane; j < classes; j += warpSize) sum_exp += expf(row[j] - max_logit);
    for (int offset = 16; offset > 0; offset /= 2) sum_exp += __shfl_down_sync(0xffffffff, sum_exp, offset);

    if (lane == 0) losses[sample] = logf(sum_exp) + max_logit - row[targets[sample]];
}

torch::Tensor sample_losses(torch::Tensor logits, torch::Tensor targets) {
    TORCH_CHECK(logits.is_cuda(), "logits must be a CUDA tensor");
    TORCH_CHECK(targets.scalar_type() == torch::kInt64, "targets must be int64");
    const int batch = logits.size(0), classes = logits.size(1);
    auto losses = torch::empty({batch}, logits.options());
    ce_warp_kernel<<<(batch + 7) / 8, 256>>>(logits.data_ptr<float>(), targets.data_ptr<int64_t>(),
                                             losses.data_ptr<float>(), batch, classes);
    return losses;
}
"""

ce = load_inline(
    name="cross_entropy_warp",
    cpp_sources="torch::Tensor sample_losses(torch::Tensor logits, torch::Tensor targets);",
    cuda_sources=ce_source,
    functions=["sample_losses"],
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, predictions, targets):
        return ce.sample_losses(predictions.contiguous(), targets).mean()
