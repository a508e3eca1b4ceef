"""Write new keys and values into a paged cache. Usage: cache_scatter.py [TOKENS PAGES KV_HEADS]"""

import sys

import torch
import triton
import triton.language as tl

HEAD_SIZE = 128
PAGE_SIZE = 16
PACK = 8


@triton.jit
def cache_scatter_kernel(
    new_ptr,
    slot_ptr,
    k_cache,
    v_cache,
    width,
    PAGE: tl.constexpr,
    HEAD: tl.constexpr,
    PACK: tl.constexpr,
    PIECE: tl.constexpr,
):
    token = tl.program_id(0)
    slot = tl.load(slot_ptr + token)
    if slot >= 0:  # A negative slot marks a padding token.
        channels = tl.program_id(1) * PIECE + tl.arange(0, PIECE)
        inside = channels < width
        key = tl.load(new_ptr + token * 2 * width + channels, mask=inside)
        value = tl.load(new_ptr + (token * 2 + 1) * width + channels, mask=inside)
        # A page of keys is [width / PACK, PAGE, PACK], and a page of values is [head, PAGE, HEAD].
        page, place = slot // PAGE * PAGE * width, slot % PAGE
        tl.store(k_cache + page + (channels // PACK * PAGE + place) * PACK + channels % PACK, key, inside)
        tl.store(v_cache + page + (channels // HEAD * PAGE + place) * HEAD + channels % HEAD, value, inside)


def main(tokens: int = 8192, pages: int = 2048, heads: int = 8) -> None:
    if tokens > pages * PAGE_SIZE:
        sys.exit(f"PAGES must hold all the tokens, at {PAGE_SIZE} to a page")
    width = heads * HEAD_SIZE
    new = torch.randn(tokens, 2, width, device="cuda", dtype=torch.bfloat16)
    slots = torch.randperm(pages * PAGE_SIZE, device="cuda")[:tokens].clone()
    slots[5::32] = -1
    k_cache = torch.zeros(pages, width // PACK, PAGE_SIZE, PACK, device="cuda", dtype=torch.bfloat16)
    v_cache = torch.zeros(pages, heads, PAGE_SIZE, HEAD_SIZE, device="cuda", dtype=torch.bfloat16)
    cache_scatter_kernel[lambda meta: (tokens, triton.cdiv(width, meta["PIECE"]))](
        new, slots, k_cache, v_cache, width, PAGE_SIZE, HEAD_SIZE, PACK, PIECE=512, num_warps=4
    )
    page, place = slots[:5] // PAGE_SIZE, slots[:5] % PAGE_SIZE
    written = torch.stack([cache[page, :, place].flatten(1) for cache in (k_cache, v_cache)], 1)
    torch.testing.assert_close(written, new[:5], atol=0, rtol=0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
