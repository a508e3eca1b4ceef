"""Model-written. Streams each row through a per-lane online log-sum-exp and adds the loss atomically."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def streaming_ce(Z, T, OUT, V, inv_batch, CHUNK: tl.constexpr):
    i = tl.program_id(0)
    Z += i * V
    m = tl.full((CHUNK,), -1e30, tl.float32)
    s = tl.zeros((CHUNK,), tl.float32)
    for v0 in range(0, V, CHUNK):
        v = v0 + tl.arange(0, CHUNK)
        z = tl.load(Z + v, mask=v < V, other=float("-inf"))
        m_next = tl.maximum(m, z)
        s = s * tl.exp(m - m_next) + tl.exp(z - m_next)
        m = m_next
    peak = tl.max(m)
    loss = peak + tl.log(tl.sum(s * tl.exp(m - peak))) - tl.load(Z + tl.load(T + i))
    tl.atomic_add(OUT, loss * inv_batch)


class ModelNew(nn.Module):
    def forward(self, predictions, targets):
        B, V = predictions.shape
        out = torch.zeros((), device=predictions.device)
        streaming_ce[(B,)](predictions.contiguous(), targets, out, V, 1.0 / B, CHUNK=1024)
        return out
