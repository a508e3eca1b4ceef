"""A model whose kernels are CUDA in a torch extension, written in the ways that people write them."""

import torch
from torch.utils.cpp_extension import load_inline

SOURCE = r"""
#include <torch/extension.h>
#include <ATen/cuda/CUDAContext.h>
#include <c10/cuda/CUDAGuard.h>
#include <limits>
#include <vector>

#define CHECK_INPUT(x) TORCH_CHECK(x.is_cuda(), #x " must be on the GPU { __global__ ")
#define THREADS 128

static std::vector<int> unused_on_the_host;
__constant__ float offsets[2];

namespace {

struct Largest {
    __device__ float operator()(float left, float right) const { return fmaxf(left, right); }
};

template <typename Combine>
__device__ __forceinline__ float across_warp(float value, Combine combine) {
    for (int distance = 16; distance; distance /= 2)
        value = combine(value, __shfl_xor_sync(~0u, value, distance));
    return value;
}

/* One warp for each row. */
template <typename scalar_t, int LANES>
__global__ void __launch_bounds__(THREADS) row_peaks(
    const scalar_t* __restrict__ x, float* peaks, int64_t width
) {
    int64_t row = (blockIdx.x * blockDim.x + threadIdx.x) / LANES;
    float peak = -std::numeric_limits<float>::infinity();
    for (int i = threadIdx.x % LANES; i < width; i += LANES) peak = std::max(peak, float(x[row * width + i]));
    peak = across_warp(peak, Largest());
    if (threadIdx.x % LANES == 0) atomicAdd(peaks + row, peak);
}

}  // namespace

__global__ void shift(float* values, float scale) {
    int at = blockIdx.x * blockDim.x + threadIdx.x;
    values[at] = values[at] * scale + offsets[1];
}

torch::Tensor peaks(torch::Tensor x, double scale) {
    CHECK_INPUT(x);
    const at::cuda::OptionalCUDAGuard guard(device_of(x));
    auto result = torch::empty({x.size(0)}, torch::dtype(torch::kFloat32).device(torch::kCUDA));
    cudaMemsetAsync(result.data_ptr(), 0, result.nbytes(), at::cuda::getCurrentCUDAStream());
    AT_DISPATCH_FLOATING_TYPES_AND_HALF(x.scalar_type(), "peaks", ([&] {
        row_peaks<scalar_t, 32><<<x.size(0) * 32 / THREADS, THREADS, 0, at::cuda::getCurrentCUDAStream()>>>(
            x.data_ptr<scalar_t>(), result.data_ptr<float>(), x.size(1));
    }));
    C10_CUDA_KERNEL_LAUNCH_CHECK();
    const float on_host[2] = {0.f, 1.f};
    cudaMemcpyToSymbol(offsets, on_host, sizeof(on_host));
    shift<<<dim3(x.size(0) / 64), 64>>>(result.data_ptr<float>(), scale);
    return result;
}
"""
extension = load_inline(
    "peaks", "torch::Tensor peaks(torch::Tensor x, double scale);", SOURCE, functions=["peaks"]
)


class Model(torch.nn.Module):
    def forward(self, x):
        return 2 * x.amax(dim=1).float() + 1


class ModelNew(torch.nn.Module):
    def forward(self, x):
        return extension.peaks(x, 2)


def get_inputs():
    return [torch.randn(1024, 1000, dtype=torch.float16)]
