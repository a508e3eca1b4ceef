"""W8A8 GEMM with token scales, channel scales and a bias. Usage: int8_gemm.py [M N K]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def w8a8_kernel(
    A,
    W,
    TokenScale,
    ChannelScale,
    Bias,
    Out,
    M,
    N,
    K,
    TOKENS: tl.constexpr,
    CHANNELS: tl.constexpr,
    DEPTH: tl.constexpr,
):
    channels = tl.program_id(0) * CHANNELS + tl.arange(0, CHANNELS)
    tokens = tl.program_id(1) * TOKENS + tl.arange(0, TOKENS)
    # Rows past the edge repeat the last one, and the store drops them.
    safe_tokens = tl.minimum(tokens, M - 1)
    safe_channels = tl.minimum(channels, N - 1)
    depth = tl.arange(0, DEPTH)[None, :]
    A += safe_tokens[:, None] * K + depth
    W += safe_channels[:, None] * K + depth
    acc = tl.zeros((TOKENS, CHANNELS), tl.int32)
    for k in range(0, K, DEPTH):
        a = tl.load(A + k, mask=depth < K - k, other=0)
        w = tl.load(W + k, mask=depth < K - k, other=0)
        acc = tl.dot(a, w.T, acc, out_dtype=tl.int32)
    scale = tl.load(TokenScale + safe_tokens)[:, None] * tl.load(ChannelScale + safe_channels)[None, :]
    out = acc.to(tl.float32) * scale + tl.load(Bias + safe_channels)[None, :]
    inside = (tokens[:, None] < M) & (channels[None, :] < N)
    tl.store(Out + tokens[:, None] * N + channels[None, :], out.to(tl.float16), mask=inside)


def main(m: int = 2048, n: int = 4096, k: int = 2048) -> None:
    a = torch.randint(-127, 128, (m, k), device="cuda", dtype=torch.int8)
    w = torch.randint(-127, 128, (n, k), device="cuda", dtype=torch.int8)
    token_scale = (torch.rand(m, device="cuda") + 0.5) / 73
    channel_scale = (torch.rand(n, device="cuda") + 0.5) / 73 * k**-0.5
    bias = torch.randn(n, device="cuda")
    out = torch.empty(m, n, device="cuda", dtype=torch.float16)
    w8a8_kernel[lambda meta: (triton.cdiv(n, meta["CHANNELS"]), triton.cdiv(m, meta["TOKENS"]))](
        a, w, token_scale, channel_scale, bias, out, m, n, k, TOKENS=128, CHANNELS=128, DEPTH=128, num_warps=8
    )
    expected = (
        a[-64:].float() @ w[-64:].float().T * token_scale[-64:, None] * channel_scale[-64:] + bias[-64:]
    )
    torch.testing.assert_close(out[-64:, -64:].float(), expected, atol=1e-2, rtol=1e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
