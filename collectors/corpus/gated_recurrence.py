"""Linear attention with a decaying state, chunk by chunk. Usage: gated_recurrence.py [HEADS LENGTH]"""

import sys

import torch
import triton
import triton.language as tl

KEY_DIM = 64
VALUE_DIM = 128


@triton.jit
def gated_recurrence_kernel(
    Q,
    K,
    V,
    LogGate,
    Out,
    length,
    DK: tl.constexpr,
    DV: tl.constexpr,
    CHUNK: tl.constexpr,
    SLICE: tl.constexpr,
):
    base = tl.program_id(1) * length
    key_dims = tl.arange(0, DK)[None, :]
    value_dims = tl.program_id(0) * SLICE + tl.arange(0, SLICE)[None, :]
    steps = tl.arange(0, CHUNK)
    state = tl.zeros((DK, SLICE), tl.float32)
    for start in range(0, length, CHUNK):
        live = start + steps < length
        tokens = base + start + steps
        q = tl.load(Q + tokens[:, None] * DK + key_dims, mask=live[:, None], other=0.0)
        k = tl.load(K + tokens[:, None] * DK + key_dims, mask=live[:, None], other=0.0)
        v = tl.load(V + tokens[:, None] * DV + value_dims, mask=live[:, None], other=0.0)
        gate = tl.load(LogGate + tokens, mask=live, other=0.0)
        decay, whole = tl.cumsum(gate, 0), tl.sum(gate, 0)
        between = tl.where(steps[:, None] >= steps[None, :], decay[:, None] - decay[None, :], float("-inf"))
        scores = tl.dot(q, k.T) * tl.exp(between)
        out = tl.dot(q, state.to(tl.float16)) * tl.exp(decay)[:, None]
        out = tl.dot(scores.to(tl.float16), v, out)
        tl.store(Out + tokens[:, None] * DV + value_dims, out.to(tl.float16), mask=live[:, None])
        faded = (k * tl.exp(whole - decay)[:, None]).to(tl.float16)
        state = tl.dot(faded.T, v, state * tl.exp(whole))


def main(heads: int = 64, length: int = 2048) -> None:
    q, k = (
        torch.randn(heads, length, KEY_DIM, device="cuda", dtype=torch.float16).mul_(0.2) for _ in range(2)
    )
    v = torch.randn(heads, length, VALUE_DIM, device="cuda", dtype=torch.float16)
    log_gate = torch.rand(heads, length, device="cuda") * -0.1
    out = torch.empty_like(v)
    gated_recurrence_kernel[lambda meta: (VALUE_DIM // meta["SLICE"], heads)](
        q, k, v, log_gate, out, length, KEY_DIM, VALUE_DIM, CHUNK=64, SLICE=64, num_warps=4, num_stages=2
    )
    decay = log_gate[-1].cumsum(0)
    weights = (decay[-64:, None] - decay).exp().tril(max(length - 64, 0))
    expected = (q[-1, -64:].float() @ k[-1].float().T * weights) @ v[-1].float()
    torch.testing.assert_close(out[-1, -64:].float(), expected, atol=2e-2, rtol=2e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
