"""Picks each token's top experts from the router's softmax and renormalises their weights."""

import torch
import triton
import triton.language as tl


@triton.jit
def route_kernel(
    logits_ptr,
    weights_ptr,
    ids_ptr,
    n_tokens,
    EXPERTS: tl.constexpr,
    TOP_K: tl.constexpr,
    BLOCK_T: tl.constexpr,
):
    tokens = tl.program_id(0) * BLOCK_T + tl.arange(0, BLOCK_T)
    valid = tokens[:, None] < n_tokens
    experts = tl.arange(0, EXPERTS)[None, :]
    slots = tl.arange(0, TOP_K)[None, :]
    logits = tl.load(logits_ptr + tokens[:, None] * EXPERTS + experts, mask=valid, other=0.0)
    probs = tl.exp(logits - tl.max(logits, axis=1)[:, None])
    probs = probs / tl.sum(probs, axis=1)[:, None]

    top_w = tl.zeros((BLOCK_T, TOP_K), dtype=tl.float32)
    top_i = tl.zeros((BLOCK_T, TOP_K), dtype=tl.int32)
    for k in tl.static_range(TOP_K):
        best = tl.max(probs, axis=1)[:, None]
        choice = tl.min(tl.where(probs == best, experts, EXPERTS), axis=1)[:, None]
        top_w = tl.where(slots == k, best, top_w)
        top_i = tl.where(slots == k, choice, top_i)
        probs = tl.where(experts == choice, -1.0, probs)

    top_w = top_w / tl.sum(top_w, axis=1)[:, None]
    out = tokens[:, None] * TOP_K + slots
    tl.store(weights_ptr + out, top_w, mask=valid)
    tl.store(ids_ptr + out, top_i, mask=valid)


TOKENS = 262144
EXPERTS = 128
TOP_K = 4
BLOCK_T = 16

logits = torch.randn(TOKENS, EXPERTS, device="cuda")
weights = torch.empty(TOKENS, TOP_K, device="cuda")
ids = torch.empty(TOKENS, TOP_K, device="cuda", dtype=torch.int32)
grid = (triton.cdiv(TOKENS, BLOCK_T),)
route_kernel[grid](logits, weights, ids, TOKENS, EXPERTS, TOP_K, BLOCK_T, num_warps=4)
