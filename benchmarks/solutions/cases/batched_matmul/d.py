"""Model-written. Shared-memory tiles in float32, with four output rows per thread."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

bmm_source = """
#include <torch/extension.h>
#include <cuda_fp16.h>

const int TS = 32;
const int WPT = 4;

__global__ void bmm_kernel(const __half* A, const __half* B, __half* C, int M, int K, int N) {
    __shared__ float As[TS][TS];
    __shared__ float Bs[TS][TS];
    const size_t batch = blockIdx.z;
    const int tx = threadIdx.x;
    const int col = blockIdx.x * TS + tx;
    float sum[WPT] = {0.0f};

    for (int k0 = 0; k0 < K; k0 += TS) {
        for (int w = 0; w < WPT; w++) {
            int r = threadIdx.y * WPT + w;
            int row = blockIdx.y * TS + r;
            As[r][tx] = (row < M && k0 + tx < K) ? __half2float(A[(batch * M + row) * K + k0 + tx]) : 0.0f;
            Bs[r][tx] = (col < N && k0 + r < K) ? __half2float(B[(batch * K + k0 + r) * N + col]) : 0.0f;
        }
        __syncthreads();
        for (int k = 0; k < TS; k++) {
            float b = Bs[k][tx];
            for (int w = 0; w < WPT; w++) sum[w] += As[threadIdx.y * WPT + w][k] * b;
        }
        __syncthreads();
    }
    for (int w = 0; w < WPT; w++) {
        int row = blockIdx.y * TS + threadIdx.y * WPT + w;
        if (row < M && col < N) C[(batch * M + row) * N + col] = __float2half(sum[w]);
    }
}

torch::Tensor bmm_cuda(torch::Tensor A, torch::Tensor B) {
    int batch = A.size(0), M = A.size(1), K = A.size(2), N = B.size(2);
    auto C = torch::empty({batch, M, N}, A.options());
    dim3 block(TS, TS / WPT);
    dim3 grid((N + TS - 1) / TS, (M + TS - 1) / TS, batch);
    bmm_kernel<<<grid, block>>>((const __half*)A.data_ptr(), (const __half*)B.data_ptr(),
                                (__half*)C.data_ptr(), M, K, N);
    return C;
}
"""

bmm = load_inline(
    name="bmm_shared_tiles",
    cpp_sources="torch::Tensor bmm_cuda(torch::Tensor A, torch::Tensor B);",
    cuda_sources=bmm_source,
    functions=["bmm_cuda"],
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()
        self.bmm = bmm

    def forward(self, A, B):
        return self.bmm.bmm_cuda(A.contiguous(), B.contiguous())
