"""The five operations in Helion's language. Each follows the algorithm of Helion's example of that name.

Each takes and returns what `run` does in the script of its name. So on both sides, a layer norm stores no
statistics, attention stores no log-sum-exp, and the rows' losses are not averaged.
"""

import helion
import helion.language as hl
import torch


# Helion's example takes these two choices out of its search, since `num_stages` pipelines the loop.
@helion.kernel(autotune_config_overrides={"range_unroll_factors": [0, 0], "range_num_stages": [0, 0]})
def matmul(a, b):
    M, K = a.shape
    N = b.size(1)
    out = torch.empty([M, N], dtype=a.dtype, device=a.device)
    for rows, columns in hl.tile([M, N]):
        total = hl.zeros([rows, columns], dtype=torch.float32)
        for inner in hl.tile(K):
            total = torch.addmm(total, a[rows, inner], b[inner, columns])
        out[rows, columns] = total.to(out.dtype)
    return out


@helion.kernel
def softmax(x):
    out = torch.empty_like(x)
    for rows in hl.tile(x.size(0)):
        out[rows, :] = torch.softmax(x[rows, :], dim=1)
    return out


@helion.kernel
def layer_norm(x, weight, bias, epsilon):
    M, N = x.shape
    out = torch.empty_like(x)
    for rows in hl.tile(M):
        values = x[rows, :].to(torch.float32)
        mean = values.sum(-1) / N
        deviations = values - mean[:, None]
        variance = (deviations * deviations).sum(-1) / N
        standardised = deviations * torch.rsqrt(variance + epsilon)[:, None]
        scale = weight[:].to(torch.float32)
        shift = bias[:].to(torch.float32)
        out[rows, :] = (standardised * scale + shift).to(out.dtype)
    return out


@helion.kernel
def attention(q, k, v):
    head_count = q.size(0)
    length = q.size(1)
    head_dim = hl.specialize(q.size(2))
    base_2_scale = head_dim**-0.5 * 1.44269504
    out = torch.empty_like(q)
    for heads, rows in hl.tile([head_count, length]):
        queries = q[heads, rows, :]
        peak = hl.full([heads, rows], float("-inf"), dtype=torch.float32)
        total = hl.zeros([heads, rows], dtype=torch.float32)
        mixed = hl.zeros([heads, rows, head_dim], dtype=torch.float32)
        for columns in hl.tile(length):
            # The example scales the queries inside the loop, and says that this spills fewer registers.
            keys = k[heads, columns, :].transpose(1, 2)
            scores = hl.dot(queries * base_2_scale, keys, out_dtype=torch.float32)
            new_peak = torch.maximum(peak, scores.amax(-1))
            weights = torch.exp2(scores - new_peak[:, :, None])
            decay = torch.exp2(peak - new_peak)
            total = total * decay + weights.sum(-1)
            mixed = torch.baddbmm(mixed * decay[:, :, None], weights.to(v.dtype), v[heads, columns, :])
            peak = new_peak
        out[heads, rows, :] = (mixed / total[:, :, None]).to(out.dtype)
    return out


@helion.kernel
def cross_entropy(logits, labels):
    M, N = logits.shape
    losses = torch.empty([M], dtype=logits.dtype, device=logits.device)
    flat_logits = logits.view(-1)
    for rows in hl.tile(M):
        label_logits = hl.load(flat_logits, [rows.index * N + labels[rows]])
        values = logits[rows, :]
        peak = values.amax(-1)
        total = torch.exp(values - peak[:, None]).sum(-1)
        losses[rows] = peak + torch.log(total) - label_logits
    return losses
