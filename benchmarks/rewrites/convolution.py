"""A causal depthwise convolution of four taps, with threads along the strided axis."""

import torch
import triton
import triton.language as tl


@triton.jit
def convolution(x, taps, y, T, C, BLOCK: tl.constexpr):
    channel, times = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(4):
        earlier = times - tap
        value = tl.load(x + earlier * C + channel, mask=(earlier >= 0) & (times < T), other=0)
        total += value * tl.load(taps + tap * C + channel)
    tl.store(y + times * C + channel, total, mask=times < T)


def convolve(x, taps):
    T, C = x.shape
    y = torch.empty_like(x)
    convolution[(C, triton.cdiv(T, 128))](x, taps, y, T, C, BLOCK=128)
    return y


x, taps = torch.randn(16384, 1024, device="cuda"), torch.randn(4, 1024, device="cuda")
expected = sum(x.roll(tap, 0) * taps[tap] for tap in range(4))
torch.testing.assert_close(convolve(x, taps)[3:], expected[3:], atol=1e-4, rtol=1e-4)
