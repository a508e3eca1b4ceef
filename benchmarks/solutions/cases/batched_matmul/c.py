"""Model-written. WMMA kernel in which each warp computes a 32 x 32 tile straight from global memory."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

wmma_source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>
#include <mma.h>

using namespace nvcuda;

__global__ void wmma_bmm(const half* __restrict__ A, const half* __restrict__ B, half* __restrict__ C,
                         int M, int N, int K) {
    __shared__ __align__(32) float stage[4][16 * 16];
    const int warp = threadIdx.x / 32, lane = threadIdx.x % 32;
    const int row = blockIdx.y * 64 + (warp / 2) * 32;
    const int col = blockIdx.x * 64 + (warp % 2) * 32;
    A += (size_t)blockIdx.z * M * K;
    B += (size_t)blockIdx.z * K * N;
    C += (size_t)blockIdx.z * M * N;

    wmma::fragment<wmma::matrix_a, 16, 16, 16, half, wmma::row_major> a[2];
    wmma::fragment<wmma::matrix_b, 16, 16, 16, half, wmma::row_major> b[2];
    wmma::fragment<wmma::accumulator, 16, 16, 16, float> acc[4];
    #pragma unroll
    for (int t = 0; t < 4; ++t) wmma::fill_fragment(acc[t], 0.0f);

    for (int k = 0; k < K; k += 16) {
        #pragma unroll
        for (int i = 0; i < 2; ++i) {
            wmma::load_matrix_sync(a[i], A + (row + 16 * i) * K + k, K);
            wmma::load_matrix_sync(b[i], B + k * N + col + 16 * i, N);
        }
        #pragma unroll
        for (int t = 0; t < 4; ++t) wmma::mma_sync(acc[t], a[t / 2], b[t % 2], acc[t]);
    }

    #pragma unroll
    for (int t = 0; t < 4; ++t) {
        wmma::store_matrix_sync(stage[warp], acc[t], 16, wmma::mem_row_major);
        __syncwarp();
        for (int e = lane; e < 256; e += 32)
            C[(row + 16 * (t / 2) + e / 16) * N + col + 16 * (t % 2) + e % 16] = __float2half(stage[warp][e]);
        __syncwarp();
    }
}

torch::Tensor bmm_wmma(torch::Tensor A, torch::Tensor B) {
    TORCH_CHECK(A.scalar_type() == torch::kHalf && B.scalar_type() == torch::kHalf, "expected float16");
    const int batch = A.size(0), M = A.size(1), K = A.size(2), N = B.size(2);
    TORCH_CHECK(M % 64 == 0 && N % 64 == 0 && K % 16 == 0, "sizes must be multiples of the tile");
    auto C = torch::empty({batch, M, N}, A.options());
    wmma_bmm<<<dim3(N / 64, M / 64, batch), 128, 0, c10::cuda::getCurrentCUDAStream()>>>(
        reinterpret_cast<const half*>(A.data_ptr<at::Half>()),
        reinterpret_cast<const half*>(B.data_ptr<at::Half>()),
        reinterpret_cast<half*>(C.data_ptr<at::Half>()), M, N, K);
    return C;
}
"""

wmma_ext = load_inline(
    name="bmm_wmma_tiles",
    cpp_sources="torch::Tensor bmm_wmma(torch::Tensor A, torch::Tensor B);",
    cuda_sources=wmma_source,
    functions=["bmm_wmma"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, A, B):
        return wmma_ext.bmm_wmma(A.contiguous(), B.contiguous())
