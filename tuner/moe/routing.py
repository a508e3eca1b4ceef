"""Sends tokens to random experts, and sorts them into the padded blocks that the kernel reads.

A slot is one token's visit to one expert, numbered `token * top_k + visit`.
"""

from typing import Any, NamedTuple

import torch

from tuner.moe.layer import Layer


class Sorting(NamedTuple):
    """Three int32 tensors, for one BLOCK_SIZE_M."""

    slots: Any
    """The slot of each row. Padding holds the number of slots."""
    block_experts: Any
    used_rows: Any


def choose_experts(layer: Layer, tokens: int, device: str = "cuda") -> Any:
    """[tokens, top_k], uniformly at random. This GPU has those below `layer.experts`, and the first slot."""
    scores = torch.randint(2**30, (tokens, layer.routed_experts), device=device)
    routed = scores.topk(layer.top_k - layer.shared_experts).indices
    routed = (routed - routed[0, 0]) % layer.routed_experts
    shared = layer.routed_experts + torch.arange(layer.shared_experts, device=device)
    return torch.cat([routed, shared.expand(tokens, -1)], dim=1).int()


def sort_slots(chosen: Any, experts: int, block_rows: int, reserved_experts: int) -> Sorting:
    """Slots of other GPUs' experts are left out.

    An engine does not wait to read the routing, so its buffer, and with it the kernel's grid, has room for
    the worst padding of `reserved_experts`.
    """
    flat = chosen.flatten().long()
    count = len(flat)
    by_expert, order = flat.sort(stable=True)
    by_expert, order = by_expert[by_expert < experts], order[by_expert < experts]
    counts = by_expert.bincount(minlength=experts)
    padding = -counts % block_rows
    rows = torch.arange(len(order), device=flat.device) + (padding.cumsum(0) - padding)[by_expert]
    capacity = min(count * block_rows, count + reserved_experts * (block_rows - 1))
    slots, block_experts = flat.new_full((capacity,), count), flat.new_full((-(-capacity // block_rows),), -1)
    slots[rows], block_experts[rows // block_rows] = order, by_expert
    return Sorting(slots.int(), block_experts.int(), (counts + padding).sum(0, keepdim=True).int())
