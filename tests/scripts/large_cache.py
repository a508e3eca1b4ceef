"""Writes a few rows into one layer of a cache, on a GPU that has no room for a copy of that cache."""

import torch
import triton
import triton.language as tl


@triton.jit
def append(keys, slots, cache, width, BLOCK: tl.constexpr):
    token = tl.program_id(0)
    at = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    values = tl.load(keys + token * width + at, mask=at < width)
    tl.store(cache + tl.load(slots + token) * width + at, values, mask=at < width)


torch.cuda.mem_get_info = lambda: (2**20, 2**27)
layers, capacity, width, tokens = 4, 2**15, 288, 8
cache = torch.empty(layers, capacity, width, device="cuda", dtype=torch.float16)
keys = torch.randn(tokens, width, device="cuda", dtype=torch.float16)
slots = torch.randperm(capacity, device="cuda")[:tokens]
append[lambda meta: (tokens, triton.cdiv(width, meta["BLOCK"]))](keys, slots, cache[1], width, BLOCK=16)
torch.testing.assert_close(cache[1][slots], keys)
