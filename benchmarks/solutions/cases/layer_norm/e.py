"""Model-written. Normalises several rows per program, so that the weights are loaded once for all of them."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    configs=[triton.Config({"ROWS": r}, num_warps=w) for r, w in [(2, 4), (4, 8), (8, 16)]], key=["M", "N"]
)
@triton.jit
def _ln_rows(X, G, B, Y, M, N: tl.constexpr, COLS: tl.constexpr, ROWS: tl.constexpr):
    r = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    c = tl.arange(0, COLS)[None, :]
    keep = (r < M) & (c < N)
    x = tl.load(X + r * N + c, mask=keep, other=0.0)
    mu = tl.sum(x, axis=1, keep_dims=True) / N
    var = tl.sum(x * x, axis=1, keep_dims=True) / N - mu * mu
    y = (x - mu) * tl.rsqrt(var + 1e-5) * tl.load(G + c, mask=c < N) + tl.load(B + c, mask=c < N)
    tl.store(Y + r * N + c, y, mask=keep)


class ModelNew(nn.Module):
    def __init__(self, hidden_size):
        super().__init__()
        self.weight = nn.Parameter(torch.rand(hidden_size) + 0.5)
        self.bias = nn.Parameter(torch.randn(hidden_size) * 0.1)

    def forward(self, x):
        x = x.contiguous()
        N = x.shape[-1]
        M = x.numel() // N
        y = torch.empty_like(x)
        _ln_rows[lambda META: (triton.cdiv(M, META["ROWS"]),)](
            x, self.weight, self.bias, y, M, N, triton.next_power_of_2(N)
        )
        return y
