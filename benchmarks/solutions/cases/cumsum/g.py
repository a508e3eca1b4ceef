"""Model-written. Each thread sums a segment of the row; the totals are scanned in shared memory."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_source = """
#include <torch/extension.h>

template <int NT>
__global__ void segmented_scan(const float* __restrict__ x, float* __restrict__ y, int n) {
    extern __shared__ float row[];
    __shared__ float totals[NT];
    const int t = threadIdx.x;
    const long base = (long)blockIdx.x * n;
    for (int i = t; i < n; i += NT) row[i] = x[base + i];
    __syncthreads();

    const int per_thread = (n + NT - 1) / NT;
    const int lo = min(t * per_thread, n), hi = min(lo + per_thread, n);
    float s = 0.0f;
    for (int i = lo; i < hi; ++i) s += row[i];
    totals[t] = s;
    __syncthreads();
    for (int d = 1; d < NT; d *= 2) {
        float add = t >= d ? totals[t - d] : 0.0f;
        __syncthreads();
        totals[t] += add;
        __syncthreads();
    }

    float running = t > 0 ? totals[t - 1] : 0.0f;
    for (int i = lo; i < hi; ++i) {
        float v = row[i];
        row[i] = running;
        running += v;
    }
    __syncthreads();
    for (int i = t; i < n; i += NT) y[base + i] = row[i];
}

torch::Tensor prefix_sum(torch::Tensor x) {
    const int n = x.size(1);
    TORCH_CHECK(n <= 11000, "the row does not fit in shared memory");
    auto y = torch::empty_like(x);
    segmented_scan<256><<<x.size(0), 256, n * sizeof(float)>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
    return y;
}
"""

cpp_source = """
torch::Tensor prefix_sum(torch::Tensor x);

PYBIND11_MODULE(TORCH_EXTENSION_NAME, m) {
    m.def("prefix_sum", &prefix_sum, "Prefix sum of each row");
}
"""

ext = load_inline(name="cumsum_segments", cpp_sources=cpp_source, cuda_sources=cuda_source)


class ModelNew(nn.Module):
    def __init__(self, dim):
        super().__init__()
        self.dim = dim

    def forward(self, x):
        return ext.prefix_sum(x.contiguous())
