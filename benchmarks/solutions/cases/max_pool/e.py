"""Model-written. Pools a flat block of outputs per program, with the window unrolled."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def maxpool2d_kernel(
    x_ptr, y_ptr, total, H, W, OH, OW, K: tl.constexpr, S: tl.constexpr, P: tl.constexpr, BLOCK: tl.constexpr
):
    idx = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    live = idx < total
    ow = idx % OW
    oh = (idx // OW) % OH
    plane = idx // (OW * OH)
    best = tl.full((BLOCK,), float("-inf"), tl.float32)
    for i in tl.static_range(K):
        for j in tl.static_range(K):
            h = oh * S - P + i
            w = ow * S - P + j
            inside = live & (h >= 0) & (h < H) & (w >= 0) & (w < W)
            best = tl.maximum(
                best, tl.load(x_ptr + (plane * H + h) * W + w, mask=inside, other=float("-inf"))
            )
    tl.store(y_ptr + idx, best, mask=live)


class ModelNew(nn.Module):
    def __init__(self, kernel_size, stride, padding):
        super().__init__()
        self.k, self.s, self.p = kernel_size, stride, padding

    def forward(self, x):
        N, C, H, W = x.shape
        OH = (H + 2 * self.p - self.k) // self.s + 1
        OW = (W + 2 * self.p - self.k) // self.s + 1
        y = torch.empty((N, C, OH, OW), device=x.device, dtype=x.dtype)
        maxpool2d_kernel[(triton.cdiv(y.numel(), 512),)](
            x.contiguous(), y, y.numel(), H, W, OH, OW, self.k, self.s, self.p, BLOCK=512
        )
        return y
