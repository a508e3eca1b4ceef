"""Model-written. One warp per query, each lane holding two features and walking over the earlier keys."""

import torch.nn as nn
from torch.utils.cpp_extension import load_inline

src = """
#include <torch/extension.h>
#include <cuda_fp16.h>

__global__ void warp_attention(const half2* q, const half2* k, const half2* v, half2* out,
                               int queries, int seq_len, float scale) {
    int query = blockIdx.x * blockDim.y + threadIdx.y;
    if (query >= queries) return;
    int lane = threadIdx.x;
    int first_key = query - query % seq_len;

    float2 qv = __half22float2(q[query * 32 + lane]);
    float2 acc = make_float2(0.0f, 0.0f);
    float running_max = -1e30f, running_sum = 0.0f;
    for (int key = first_key; key <= query; key++) {
        float2 kv = __half22float2(k[key * 32 + lane]);
        float score = qv.x * kv.x + qv.y * kv.y;
        for (int mask = 16; mask > 0; mask >>= 1) score += __shfl_xor_sync(0xffffffff, score, mask);
        score *= scale;
        float new_max = fmaxf(running_max, score);
        float alpha = __expf(running_max - new_max);
        float p = __expf(score - new_max);
        float2 vv = __half22float2(v[key * 32 + lane]);
        acc.x = acc.x * alpha + p * vv.x;
        acc.y = acc.y * alpha + p * vv.y;
        running_sum = running_sum * alpha + p;
        running_max = new_max;
    }
    out[query * 32 + lane] = __floats2half2_rn(acc.x / running_sum, acc.y / running_sum);
}

torch::Tensor causal_attention(torch::Tensor q, torch::Tensor k, torch::Tensor v) {
    TORCH_CHECK(q.scalar_type() == torch::kFloat16 && q.size(-1) == 64, "expected float16 heads of 64");
    auto out = torch::empty_like(q);
    int queries = q.numel() / 64;
    warp_attention<<<(queries + 7) / 8, dim3(32, 8)>>>(
        (const half2*)q.data_ptr(), (const half2*)k.data_ptr(), (const half2*)v.data_ptr(),
        (half2*)out.data_ptr(), queries, q.size(2), 1.0f / sqrtf(64.0f));
    return out;
}
"""

module = load_inline(
    name="attention_warp_per_query",
    cpp_sources="torch::Tensor causal_attention(torch::Tensor q, torch::Tensor k, torch::Tensor v);",
    cuda_sources=src,
    functions=["causal_attention"],
)


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, Q, K, V):
        return module.causal_attention(Q.contiguous(), K.contiguous(), V.contiguous())
