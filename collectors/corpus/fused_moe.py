"""Gate and up projections of a fused mixture-of-experts layer, with weights of shape [E, 2N, H].

Usage: fused_moe.py [M E TOP_K H N BLOCK_SIZE_M RANDOM]

RANDOM is 0 for round-robin routing and 1 for random. The host pads each expert's rows to BLOCK_SIZE_M, so
that is an argument and not a tunable parameter.
"""

import sys

import torch
import triton
import triton.language as tl


@triton.heuristics({"EVEN_K": lambda arguments: arguments["hidden"] % arguments["BLOCK_SIZE_K"] == 0})
@triton.jit(do_not_specialize=["row_blocks"])
def fused_moe_kernel(
    x_ptr,
    w_ptr,
    out_ptr,
    sorted_ids_ptr,
    expert_ids_ptr,
    used_rows_ptr,
    row_blocks,
    n_slots,
    width,
    hidden,
    TOP_K: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
    EVEN_K: tl.constexpr,
):
    band_tiles = GROUP_SIZE_M * tl.cdiv(width, BLOCK_SIZE_N)
    band_top = tl.program_id(0) // band_tiles * GROUP_SIZE_M
    band_height = tl.minimum(row_blocks - band_top, GROUP_SIZE_M)
    place = tl.program_id(0) % band_tiles
    row_block = band_top + place % band_height
    if row_block * BLOCK_SIZE_M >= tl.load(used_rows_ptr):
        return

    slots = tl.load(sorted_ids_ptr + row_block * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M)).to(tl.int64)
    expert = tl.load(expert_ids_ptr + row_block).to(tl.int64)
    real = slots[:, None] < n_slots
    columns = place // band_height * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)
    depth = tl.arange(0, BLOCK_SIZE_K)
    x_ptrs = x_ptr + slots[:, None] // TOP_K * hidden + depth[None, :]
    w_ptrs = w_ptr + (expert * width + (columns % width)[None, :]) * hidden + depth[:, None]
    acc = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
    for k in range(0, hidden, BLOCK_SIZE_K):
        if EVEN_K:
            x, w = tl.load(x_ptrs, mask=real, other=0.0), tl.load(w_ptrs)
        else:
            x = tl.load(x_ptrs, mask=real & (depth[None, :] < hidden - k), other=0.0)
            w = tl.load(w_ptrs, mask=depth[:, None] < hidden - k, other=0.0)
        acc += tl.dot(x, w)
        x_ptrs += BLOCK_SIZE_K
        w_ptrs += BLOCK_SIZE_K
    out_ptrs = out_ptr + slots[:, None] * width + columns[None, :]
    tl.store(out_ptrs, acc.to(out_ptr.dtype.element_ty), mask=real & (columns[None, :] < width))


def pad_by_expert(routes: torch.Tensor, experts: int, block: int) -> tuple[torch.Tensor, ...]:
    """The slot of each row (`len(routes)` for padding), the expert of each block, and the rows in use."""
    counts = routes.new_zeros(experts).index_add_(0, routes, torch.ones_like(routes))
    padding = -counts % block
    sorted_experts, order = routes.sort(stable=True)
    rows = torch.arange(len(routes), device="cuda") + (padding.cumsum(0) - padding)[sorted_experts]
    # The grid covers the worst case, because a serving host does not wait to read the routing.
    blocks = triton.cdiv(len(routes) + experts * (block - 1), block)
    sorted_ids, expert_ids = routes.new_full((blocks * block,), len(routes)), routes.new_zeros(blocks)
    sorted_ids[rows] = order
    expert_ids[rows // block] = sorted_experts
    return sorted_ids.int(), expert_ids.int(), (counts + padding).sum(0, keepdim=True).int()


def main(
    m: int = 1024,
    experts: int = 16,
    top_k: int = 4,
    hidden: int = 2048,
    n: int = 768,
    block: int = 64,
    random: int = 0,
) -> None:
    x = torch.randn(m, hidden, device="cuda", dtype=torch.bfloat16).mul_(hidden**-0.5)
    w = torch.randn(experts, 2 * n, hidden, device="cuda", dtype=torch.bfloat16)
    if random:
        routes = torch.randint(2**30, (m, experts), device="cuda").topk(top_k).indices.flatten()
    else:
        routes = torch.arange(m * top_k, device="cuda") % experts
    sorted_ids, expert_ids, used_rows = pad_by_expert(routes, experts, block)
    out = torch.empty(m * top_k, 2 * n, device="cuda", dtype=torch.bfloat16)
    fused_moe_kernel[lambda meta: (len(expert_ids) * triton.cdiv(2 * n, meta["BLOCK_SIZE_N"]),)](
        x,
        w,
        out,
        sorted_ids,
        expert_ids,
        used_rows,
        len(expert_ids),
        m * top_k,
        2 * n,
        hidden,
        TOP_K=top_k,
        BLOCK_SIZE_M=block,
        BLOCK_SIZE_N=128,
        BLOCK_SIZE_K=64,
        GROUP_SIZE_M=8,
        num_warps=4,
        num_stages=3,
    )
    slots = torch.arange(m * top_k, device="cuda")[-64:]
    expected = (w[routes[slots], -32:].float() * x[slots // top_k, None].float()).sum(2)
    torch.testing.assert_close(out[-64:, -32:].float(), expected, atol=2e-2, rtol=2e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
