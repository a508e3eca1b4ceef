"""FP8 quantisation with a scale for each 128 channels. Usage: group_quantise.py [TOKENS CHANNELS]"""

import sys

import torch
import triton
import triton.language as tl

GROUP = 128


@triton.jit
def group_quantise_kernel(
    x_ptr,
    out_ptr,
    scale_ptr,
    n_tokens,
    n_channels,
    GROUP: tl.constexpr,
    TOKENS: tl.constexpr,
    GROUPS: tl.constexpr,
):
    tokens = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)[:, None]
    groups = tl.program_id(1) * GROUPS + tl.arange(0, GROUPS)[None, :]
    channels = groups[:, :, None] * GROUP + tl.arange(0, GROUP)[None, None, :]
    offsets = tokens[:, :, None] * n_channels + channels
    mask = (tokens[:, :, None] < n_tokens) & (channels < n_channels)
    x = tl.load(x_ptr + offsets, mask=mask, other=0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(x), 2), 1e-6) / 448.0
    tl.store(out_ptr + offsets, tl.clamp(x / scale[:, :, None], -448.0, 448.0).to(tl.float8e4nv), mask=mask)
    # Scales are stored group by group, as block-scaled GEMMs read them.
    tl.store(
        scale_ptr + groups * n_tokens + tokens, scale, (tokens < n_tokens) & (groups * GROUP < n_channels)
    )


def main(tokens: int = 8192, channels: int = 7168) -> None:
    groups = triton.cdiv(channels, GROUP)
    x = torch.randn(tokens, channels, device="cuda", dtype=torch.bfloat16)
    out = torch.empty(tokens, channels, device="cuda", dtype=torch.float8_e4m3fn)
    scales = torch.empty(groups, tokens, device="cuda")
    group_quantise_kernel[
        lambda meta: (triton.cdiv(tokens, meta["TOKENS"]), triton.cdiv(groups, meta["GROUPS"]))
    ](x, out, scales, tokens, channels, GROUP, TOKENS=8, GROUPS=2, num_warps=4)
    last = slice((groups - 1) * GROUP, None)
    tail = x[-64:, last].float()
    torch.testing.assert_close(scales[-1, -64:], tail.abs().amax(1) / 448, atol=1e-6, rtol=1e-4)
    torch.testing.assert_close(out[-64:, last].float() * scales[-1, -64:, None], tail, atol=1e-3, rtol=0.07)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
