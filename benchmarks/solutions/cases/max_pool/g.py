"""Model-written. Pools two-dimensional output tiles, with an autotuned tile height."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.autotune(
    configs=[
        triton.Config({"TH": 4}, num_warps=2),
        triton.Config({"TH": 8}, num_warps=4),
        triton.Config({"TH": 16}, num_warps=8),
    ],
    key=["H", "W"],
)
@triton.jit
def tile_pool(
    X,
    Y,
    H,
    W,
    HO,
    WO,
    KS: tl.constexpr,
    STRIDE: tl.constexpr,
    PAD: tl.constexpr,
    TW: tl.constexpr,
    TH: tl.constexpr,
):
    X += tl.program_id(1) * H * W
    Y += tl.program_id(1) * HO * WO
    ho = tl.program_id(0) * TH + tl.arange(0, TH)[:, None]
    wo = tl.arange(0, TW)[None, :]
    acc = tl.full((TH, TW), float("-inf"), tl.float32)
    for tap in tl.static_range(KS * KS):
        hi = ho * STRIDE + tap // KS - PAD
        wi = wo * STRIDE + tap % KS - PAD
        acc = tl.maximum(
            acc, tl.load(X + hi * W + wi, mask=(hi >= 0) & (hi < H) & (wi >= 0) & (wi < W), other=0.0)
        )
    tl.store(Y + ho * WO + wo, acc, mask=(ho < HO) & (wo < WO))


class ModelNew(nn.Module):
    def __init__(self, kernel_size, stride, padding):
        super().__init__()
        self.window = (kernel_size, stride, padding)

    def forward(self, x):
        k, s, p = self.window
        B, C, H, W = x.shape
        HO, WO = ((d + 2 * p - k) // s + 1 for d in (H, W))
        y = torch.empty(B, C, HO, WO, device=x.device, dtype=x.dtype)
        tile_pool[lambda meta: (triton.cdiv(HO, meta["TH"]), B * C)](
            x.contiguous(), y, H, W, HO, WO, k, s, p, triton.next_power_of_2(WO)
        )
        return y
