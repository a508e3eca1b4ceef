"""Model-written. One thread per output, with a grid-stride loop and a filter of any size."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

conv_source = """
#include <torch/extension.h>
#include <cuda_runtime.h>

#define CUDA_KERNEL_LOOP(i, n) \\
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < (n); i += blockDim.x * gridDim.x)

__global__ void depthwise_kernel(const float* input, const float* weight, const float* bias, float* output,
                                 int total, int channels, int height, int width, int ksize) {
    CUDA_KERNEL_LOOP(index, total) {
        int w = index % width;
        int h = (index / width) % height;
        int c = (index / (width * height)) % channels;
        int n = index / (width * height * channels);
        float value = bias[c];
        for (int i = 0; i < ksize; ++i) {
            for (int j = 0; j < ksize; ++j) {
                int h_in = h + i - ksize / 2;
                int w_in = w + j - ksize / 2;
                if (h_in >= 0 && h_in < height && w_in >= 0 && w_in < width) {
                    value += input[((n * channels + c) * height + h_in) * width + w_in] *
                             weight[(c * ksize + i) * ksize + j];
                }
            }
        }
        output[index] = value > 0.0f ? value : 0.0f;
    }
}

torch::Tensor depthwise_cuda(torch::Tensor input, torch::Tensor weight, torch::Tensor bias) {
    auto output = torch::empty_like(input);
    int total = input.numel();
    int blocks = std::min((total + 255) / 256, 65535);
    depthwise_kernel<<<blocks, 256>>>(input.data_ptr<float>(), weight.data_ptr<float>(),
                                      bias.data_ptr<float>(), output.data_ptr<float>(), total,
                                      input.size(1), input.size(2), input.size(3), weight.size(2));
    return output;
}
"""

conv_cpp_source = (
    "torch::Tensor depthwise_cuda(torch::Tensor input, torch::Tensor weight, torch::Tensor bias);"
)

depthwise = load_inline(
    name="depthwise_direct",
    cpp_sources=conv_cpp_source,
    cuda_sources=conv_source,
    functions=["depthwise_cuda"],
)


class ModelNew(nn.Module):
    def __init__(self, channels, kernel_size):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)
        self.depthwise = depthwise

    def forward(self, x):
        return self.depthwise.depthwise_cuda(x.contiguous(), self.conv.weight, self.conv.bias)
