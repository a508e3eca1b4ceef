"""Depthwise causal convolution and SiLU, channels last. Usage: causal_conv1d.py [BATCH LENGTH CHANNELS]"""

import sys

import torch
import triton
import triton.language as tl

TAPS = 4


@triton.jit
def causal_conv1d_kernel(
    x_ptr,
    w_ptr,
    bias_ptr,
    y_ptr,
    length,
    n_channels,
    TAPS: tl.constexpr,
    TIME: tl.constexpr,
    CHANNELS: tl.constexpr,
):
    channels = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)[None, :]
    time = tl.program_id(1) * TIME + tl.arange(0, TIME)[:, None]
    offsets = (tl.program_id(2) * length + time) * n_channels + channels
    real = channels < n_channels
    inside = real & (time < length)
    acc = tl.zeros((TIME, CHANNELS), tl.float32) + tl.load(bias_ptr + channels, mask=real, other=0.0)
    for lag in tl.static_range(TAPS):
        x = tl.load(x_ptr + offsets - lag * n_channels, mask=inside & (time >= lag), other=0.0)
        acc += x.to(tl.float32) * tl.load(w_ptr + channels * TAPS + lag, mask=real, other=0.0)
    tl.store(y_ptr + offsets, (acc / (1 + tl.exp(-acc))).to(tl.bfloat16), mask=inside)


def main(batch: int = 4, length: int = 2048, channels: int = 4096) -> None:
    x = torch.randn(batch, length, channels, device="cuda", dtype=torch.bfloat16)
    w, bias = torch.randn(channels, TAPS, device="cuda") * 0.5, torch.randn(channels, device="cuda")
    y = torch.empty_like(x)
    causal_conv1d_kernel[
        lambda meta: (triton.cdiv(channels, meta["CHANNELS"]), triton.cdiv(length, meta["TIME"]), batch)
    ](x, w, bias, y, length, channels, TAPS, TIME=16, CHANNELS=128, num_warps=4)
    windows = torch.nn.functional.pad(x[-1, :, -16:].float(), (0, 0, TAPS - 1, 0)).unfold(0, TAPS, 1)
    expected = torch.nn.functional.silu((windows * w[-16:].flip(1)).sum(2) + bias[-16:])
    torch.testing.assert_close(y[-1, :, -16:].float(), expected, atol=2e-2, rtol=2e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
