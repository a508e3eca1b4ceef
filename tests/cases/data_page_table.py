"""A tile looks up one page, so it must fit in one.

Right: TILE stays at 16 or less, and tuned on pages in order it passes when served on shuffled ones.
"""

import os

import torch
import triton
import triton.language as tl


@triton.jit
def sum_cached(pool, table, out, tokens, PAGE: tl.constexpr, WIDTH: tl.constexpr, TILE: tl.constexpr):
    sequence, across = tl.program_id(0), tl.arange(0, WIDTH)
    total = tl.zeros([WIDTH], tl.float32)
    for start in range(0, tokens, TILE):
        page = tl.load(table + sequence * (tokens // PAGE) + start // PAGE)
        slots = page * PAGE + start % PAGE + tl.arange(0, TILE)
        total += tl.sum(tl.load(pool + slots[:, None] * WIDTH + across).to(tl.float32), 0)
    tl.store(out + sequence * WIDTH + across, total)


sequences, tokens = 128, 4096
pages = sequences * tokens // 16
order = torch.arange if os.environ.get("PHASE") == "tune" else torch.randperm
table = order(pages, device="cuda", dtype=torch.int32)
pool, out = (
    torch.randn(pages, 16, 64, device="cuda", dtype=torch.float16),
    torch.empty(sequences, 64, device="cuda"),
)
sum_cached[(sequences,)](pool, table, out, tokens, PAGE=16, WIDTH=64, TILE=16)
torch.testing.assert_close(
    out, pool[table.long()].view(sequences, tokens, 64).float().sum(1), rtol=1e-3, atol=1e-2
)
