"""Model-written. A general kernel with one thread per output and 64-bit indices."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

pool_source = """
#include <torch/extension.h>
#include <cfloat>

template <typename scalar_t>
__global__ void max_pool2d_kernel(const scalar_t* input, scalar_t* output, int64_t total,
                                  int64_t in_h, int64_t in_w, int64_t out_h, int64_t out_w,
                                  int kernel, int stride, int pad) {
    int64_t index = (int64_t)blockIdx.x * blockDim.x + threadIdx.x;
    if (index >= total) return;
    int64_t ox = index % out_w;
    int64_t oy = (index / out_w) % out_h;
    int64_t plane = index / (out_w * out_h);

    scalar_t max_val = -FLT_MAX;
    for (int ky = 0; ky < kernel; ky++) {
        for (int kx = 0; kx < kernel; kx++) {
            int64_t iy = oy * stride - pad + ky;
            int64_t ix = ox * stride - pad + kx;
            if (iy >= 0 && iy < in_h && ix >= 0 && ix < in_w) {
                scalar_t val = input[(plane * in_h + iy) * in_w + ix];
                if (val > max_val) max_val = val;
            }
        }
    }
    output[index] = max_val;
}

torch::Tensor max_pool2d_cuda(torch::Tensor input, int kernel, int stride, int pad) {
    auto in_h = input.size(2), in_w = input.size(3);
    auto out_h = (in_h + 2 * pad - kernel) / stride + 1;
    auto out_w = (in_w + 2 * pad - kernel) / stride + 1;
    auto output = torch::empty({input.size(0), input.size(1), out_h, out_w}, input.options());
    const int64_t total = output.numel();
    const int threads = 1024;
    const int blocks = (total + threads - 1) / threads;
    AT_DISPATCH_FLOATING_TYPES(input.scalar_type(), "max_pool2d_cuda", ([&] {
        max_pool2d_kernel<scalar_t><<<blocks, threads>>>(
            input.data_ptr<scalar_t>(), output.data_ptr<scalar_t>(), total,
            in_h, in_w, out_h, out_w, kernel, stride, pad);
    }));
    return output;
}
"""

pool = load_inline(
    name="max_pool_general",
    cpp_sources="torch::Tensor max_pool2d_cuda(torch::Tensor input, int kernel, int stride, int pad);",
    cuda_sources=pool_source,
    functions=["max_pool2d_cuda"],
)


class ModelNew(nn.Module):
    def __init__(self, kernel_size, stride, padding):
        super().__init__()
        self.args = (kernel_size, stride, padding)

    def forward(self, x):
        return pool.max_pool2d_cuda(x.contiguous(), *self.args)
