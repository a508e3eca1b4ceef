"""What `tuner moe` calls of vLLM and of SGLang, around a small kernel. Tests install it under their names."""

import torch
import triton
import triton.language as tl

DEFAULT = {"BLOCK_SIZE_M": 16, "BLOCK_SIZE_N": 32, "BLOCK_SIZE_K": 32, "GROUP_SIZE_M": 8}


@triton.jit
def experts_kernel(
    x,
    weights,
    out,
    slots,
    block_experts,
    used_rows,
    n_slots,
    columns: tl.constexpr,
    depth: tl.constexpr,
    top_k: tl.constexpr,
    BLOCK_SIZE_M: tl.constexpr,
    BLOCK_SIZE_N: tl.constexpr,
    BLOCK_SIZE_K: tl.constexpr,
    GROUP_SIZE_M: tl.constexpr,
):
    if tl.program_id(0) * BLOCK_SIZE_M < tl.load(used_rows):
        slot = tl.load(slots + tl.program_id(0) * BLOCK_SIZE_M + tl.arange(0, BLOCK_SIZE_M))[:, None]
        column = tl.program_id(1) * BLOCK_SIZE_N + tl.arange(0, BLOCK_SIZE_N)[None, :]
        expert = weights + tl.load(block_experts + tl.program_id(0)) * columns * depth
        total = tl.zeros((BLOCK_SIZE_M, BLOCK_SIZE_N), tl.float32)
        for start in range(0, depth, BLOCK_SIZE_K):
            k = start + tl.arange(0, BLOCK_SIZE_K)
            left = tl.load(x + slot // top_k * depth + k[None, :], mask=slot < n_slots)
            total += tl.dot(left, tl.load(expert + column * depth + k[:, None]))
        tl.store(out + slot * columns + column, total, mask=slot < n_slots)


def get_default_config(tokens, experts, width, hidden, top_k, dtype, *rest):
    return DEFAULT


def invoke_fused_moe_triton_kernel(
    A, B, C, sorted_token_ids, expert_ids, num_tokens_post_padded, top_k, config, **rest
):
    assert len(expert_ids) == triton.cdiv(len(sorted_token_ids), config["BLOCK_SIZE_M"])
    routing = sorted_token_ids, expert_ids, num_tokens_post_padded
    grid = len(expert_ids), B.shape[1] // config["BLOCK_SIZE_N"]
    experts_kernel[grid](A, B, C, *routing, len(A) * top_k, *B.shape[1:], top_k, **config)


def invoke_fused_moe_kernel(A, A_scale, use_fp8_w8a8, bias, B_zp, topk_ids, filter_expert, **rest):
    if use_fp8_w8a8:
        A, A_scale = sglang_per_token_group_quant_fp8(A, 32)
        assert A.dtype == torch.float8_e4m3fn and A_scale.shape == (len(A), A.shape[1] // 32)
    invoke_fused_moe_triton_kernel(A, **rest)


def _prepare_expert_assignment(topk_ids, config, tokens, top_k, experts, expert_map):
    return moe_align_block_size(topk_ids, config["BLOCK_SIZE_M"], experts)


def _compiled_operator(*arguments):
    raise RuntimeError("this needs the engine's compiled operators")


moe_align_block_size = sglang_per_token_group_quant_fp8 = _compiled_operator
