"""Model-written. Shared-memory tiled matmul with 32 x 32 tiles."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

cuda_code = """
#include <torch/extension.h>

#define TILE 32

__global__ void tiled_matmul(const float* __restrict__ A, const float* __restrict__ B,
                             float* __restrict__ C, int M, int N, int K) {
    __shared__ float sA[TILE][TILE];
    __shared__ float sB[TILE][TILE];
    int tx = threadIdx.x, ty = threadIdx.y;
    int row = blockIdx.y * TILE + ty;
    int col = blockIdx.x * TILE + tx;
    if (blockIdx.x * TILE >= N || blockIdx.y * TILE >= M) return;

    float value = 0.0f;
    for (int t = 0; t < K; t += TILE) {
        sA[ty][tx] = (row < M && t + tx < K) ? A[row * K + t + tx] : 0.0f;
        sB[ty][tx] = (col < N && t + ty < K) ? B[(t + ty) * N + col] : 0.0f;
        __syncthreads();
        #pragma unroll
        for (int k = 0; k < TILE; k++) value += sA[ty][k] * sB[k][tx];
        __syncthreads();
    }
    if (row < M && col < N) C[row * N + col] = value;
}

torch::Tensor tiled_mm(torch::Tensor A, torch::Tensor B) {
    TORCH_CHECK(A.size(1) == B.size(0), "inner dimensions must match");
    const int M = A.size(0), K = A.size(1), N = B.size(1);
    auto C = torch::zeros({M, N}, A.options());
    dim3 block(TILE, TILE);
    dim3 grid((M + TILE - 1) / TILE, (N + TILE - 1) / TILE);
    tiled_matmul<<<grid, block>>>(A.data_ptr<float>(), B.data_ptr<float>(), C.data_ptr<float>(), M, N, K);
    return C;
}
"""

ops = load_inline(
    name="matmul_shared_tiles",
    cpp_sources="torch::Tensor tiled_mm(torch::Tensor A, torch::Tensor B);",
    cuda_sources=cuda_code,
    functions=["tiled_mm"],
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, A, B):
        return ops.tiled_mm(A, B)
