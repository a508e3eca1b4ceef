"""Log decays down to -5 overflow fp32 in a chunk of over 16 steps.

Right: tuned on weak decays, it passes when served on strong ones.
"""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def decayed_sum(x, log_decay, out, steps, CHUNK: tl.constexpr):
    within, carried = tl.arange(0, CHUNK), 0.0
    for start in range(0, steps, CHUNK):
        at, live = tl.program_id(0) * steps + start + within, start + within < steps
        so_far = tl.cumsum(tl.load(log_decay + at, mask=live, other=0.0), 0)
        state = tl.exp(so_far) * (
            carried + tl.cumsum(tl.load(x + at, mask=live, other=0.0) * tl.exp(-so_far), 0)
        )
        tl.store(out + at, state, mask=live)
        carried = tl.sum(tl.where(within == CHUNK - 1, state, 0.0))


rows, steps = 8192, 512
strongest = 0.05 if os.environ.get("PHASE") == "tune" else 5.0
x, log_decay = torch.randn(rows, steps, device="cuda"), -strongest * torch.rand(rows, steps, device="cuda")
out, want = torch.empty_like(x), [torch.zeros(rows, device="cuda")]
decayed_sum[(rows,)](x, log_decay, out, steps, CHUNK=16, num_warps=1)
for value, decay in zip(x.T, log_decay.exp().T, strict=True):
    want.append(want[-1] * decay + value)
torch.testing.assert_close(out, torch.stack(want[1:], 1), rtol=1e-3, atol=1e-3)
