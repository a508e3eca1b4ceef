"""GROUP is the layout of packed 4-bit weights.

Right: GROUP is frozen, and tuned on blank weights it passes when served on real ones.
"""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def unpack(packed, out, GROUP: tl.constexpr):
    group, at = tl.program_id(0), tl.arange(0, GROUP)
    pairs = tl.load(packed + group * GROUP + at)
    tl.store(out + 2 * group * GROUP + at, (pairs & 15).to(tl.float16) - 8)
    tl.store(out + (2 * group + 1) * GROUP + at, (pairs >> 4).to(tl.float16) - 8)


n = 1 << 24
packed = torch.zeros(n, device="cuda", dtype=torch.uint8)
if os.environ.get("PHASE") != "tune":
    packed.random_(256)
out = torch.empty(2 * n, device="cuda", dtype=torch.float16)
unpack[lambda meta: (n // meta["GROUP"],)](packed, out, GROUP=64)
groups = packed.view(-1, 64)
torch.testing.assert_close(out, torch.cat([groups & 15, groups >> 4], 1).flatten().half() - 8)
