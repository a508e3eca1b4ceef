"""Model-written. One thread per query, with the keys and values tiled through shared memory."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

attention_source = r"""
#include <torch/extension.h>
#include <c10/cuda/CUDAStream.h>
#include <cuda_fp16.h>

template <int D, int TILE>
__global__ void __launch_bounds__(TILE)
tiled_attention(const __half* __restrict__ Q, const __half* __restrict__ K, const __half* __restrict__ V,
                __half* __restrict__ O, int S, float scale) {
    __shared__ float ks[TILE * D];
    __shared__ float vs[TILE * D];
    const size_t head = (size_t)blockIdx.y * S * D;
    const int i = blockIdx.x * TILE + threadIdx.x;

    float q[D], o[D];
    #pragma unroll
    for (int d = 0; d < D; ++d) {
        q[d] = i < S ? __half2float(Q[head + i * D + d]) * scale : 0.f;
        o[d] = 0.f;
    }
    float m = -INFINITY, l = 0.f;

    for (int j0 = 0; j0 <= blockIdx.x * TILE; j0 += TILE) {
        const int count = min(TILE, S - j0);
        for (int e = threadIdx.x; e < count * D; e += TILE) {
            ks[e] = __half2float(K[head + j0 * D + e]);
            vs[e] = __half2float(V[head + j0 * D + e]);
        }
        __syncthreads();
        for (int j = 0; j < count && j0 + j <= i; ++j) {
            float s = 0.f;
            #pragma unroll
            for (int d = 0; d < D; ++d) s += q[d] * ks[j * D + d];
            const float m_new = fmaxf(m, s);
            const float keep = __expf(m - m_new), p = __expf(s - m_new);
            l = l * keep + p;
            #pragma unroll
            for (int d = 0; d < D; ++d) o[d] = o[d] * keep + p * vs[j * D + d];
            m = m_new;
        }
        __syncthreads();
    }
    if (i < S) {
        #pragma unroll
        for (int d = 0; d < D; ++d) O[head + i * D + d] = __float2half(o[d] / l);
    }
}

torch::Tensor attention(torch::Tensor Q, torch::Tensor K, torch::Tensor V) {
    TORCH_CHECK(Q.size(3) == 64, "the head dimension must be 64");
    const int S = Q.size(2);
    auto O = torch::empty_like(Q);
    dim3 grid((S + 63) / 64, Q.size(0) * Q.size(1));
    tiled_attention<64, 64><<<grid, 64, 0, c10::cuda::getCurrentCUDAStream()>>>(
        (const __half*)Q.data_ptr<at::Half>(), (const __half*)K.data_ptr<at::Half>(),
        (const __half*)V.data_ptr<at::Half>(), (__half*)O.data_ptr<at::Half>(), S, 0.125f);
    return O;
}
"""

attn = load_inline(
    name="attention_thread_per_query",
    cpp_sources="torch::Tensor attention(torch::Tensor Q, torch::Tensor K, torch::Tensor V);",
    cuda_sources=attention_source,
    functions=["attention"],
    extra_cuda_cflags=["-O3"],
)


class ModelNew(nn.Module):
    def forward(self, Q, K, V):
        return attn.attention(Q.contiguous(), K.contiguous(), V.contiguous())
