"""Model-written. Fused depthwise convolution, bias and ReLU on strips of eight rows."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def dwconv_relu_kernel(
    x_ptr, w_ptr, b_ptr, y_ptr, C, H, W, K: tl.constexpr, BH: tl.constexpr, BW: tl.constexpr
):
    plane = tl.program_id(1)
    c = plane % C
    h = tl.program_id(0) * BH + tl.arange(0, BH)[:, None]
    w = tl.arange(0, BW)[None, :]
    acc = tl.zeros((BH, BW), dtype=tl.float32) + tl.load(b_ptr + c)
    for kh in tl.static_range(K):
        ih = h + kh - K // 2
        for kw in tl.static_range(K):
            iw = w + kw - K // 2
            x = tl.load(
                x_ptr + (plane * H + ih) * W + iw, mask=(ih >= 0) & (ih < H) & (iw >= 0) & (iw < W), other=0.0
            )
            acc += x * tl.load(w_ptr + (c * K + kh) * K + kw)
    tl.store(y_ptr + (plane * H + h) * W + w, tl.maximum(acc, 0.0), mask=(h < H) & (w < W))


class ModelNew(nn.Module):
    def __init__(self, channels, kernel_size):
        super().__init__()
        self.conv = nn.Conv2d(channels, channels, kernel_size, padding=kernel_size // 2, groups=channels)

    def forward(self, x):
        x = x.contiguous()
        N, C, H, W = x.shape
        y = torch.empty_like(x)
        dwconv_relu_kernel[(triton.cdiv(H, 8), N * C)](
            x,
            self.conv.weight,
            self.conv.bias,
            y,
            C,
            H,
            W,
            K=self.conv.kernel_size[0],
            BH=8,
            BW=triton.next_power_of_2(W),
        )
        return y
