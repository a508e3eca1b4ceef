"""Causal grouped-query attention by block pointers. Usage: causal_attention.py [BATCH KV_HEADS LENGTH]"""

import sys

import torch
import triton
import triton.language as tl

HEAD_DIM = 128
GROUP = 4


@triton.jit
def absorb_keys(
    acc,
    total,
    peak,
    q,
    K,
    V,
    rows,
    begin,
    end,
    length,
    scale,
    D: tl.constexpr,
    STEP: tl.constexpr,
    DIAGONAL: tl.constexpr,
):
    k_block = tl.make_block_ptr(K, (D, length), (1, D), (0, begin), (D, STEP), (0, 1))
    v_block = tl.make_block_ptr(V, (length, D), (D, 1), (begin, 0), (STEP, D), (1, 0))
    for start in range(begin, end, STEP):
        if DIAGONAL:
            k = tl.load(k_block, boundary_check=(1,), padding_option="zero")
            v = tl.load(v_block, boundary_check=(0,), padding_option="zero")
            visible = rows[:, None] >= start + tl.arange(0, STEP)[None, :]
            scores = tl.where(visible, tl.dot(q, k) * scale, float("-inf"))
        else:
            v = tl.load(v_block)
            scores = tl.dot(q, tl.load(k_block)) * scale
        new_peak = tl.maximum(peak, tl.max(scores, 1))
        weights = tl.exp2(scores - new_peak[:, None])
        shrink = tl.exp2(peak - new_peak)
        total = total * shrink + tl.sum(weights, 1)
        acc = tl.dot(weights.to(tl.float16), v, acc * shrink[:, None])
        peak = new_peak
        k_block = tl.advance(k_block, (0, STEP))
        v_block = tl.advance(v_block, (STEP, 0))
    return acc, total, peak


@triton.jit
def causal_attention_kernel(
    Q, K, V, Out, length, scale, GROUP: tl.constexpr, D: tl.constexpr, ROWS: tl.constexpr, STEP: tl.constexpr
):
    first = tl.program_id(0) * ROWS
    head = tl.program_id(1).to(tl.int64)
    K += head // GROUP * length * D
    V += head // GROUP * length * D
    q_block = tl.make_block_ptr(Q + head * length * D, (length, D), (D, 1), (first, 0), (ROWS, D), (1, 0))
    q = tl.load(q_block, boundary_check=(0,), padding_option="zero")
    rows = first + tl.arange(0, ROWS)
    acc = tl.zeros((ROWS, D), tl.float32)
    total = tl.zeros((ROWS,), tl.float32)
    peak = tl.full((ROWS,), float("-inf"), tl.float32)
    # Every row sees all the keys before `edge`, so those need no mask.
    edge = first // STEP * STEP
    end = tl.minimum(first + ROWS, length)
    acc, total, peak = absorb_keys(acc, total, peak, q, K, V, rows, 0, edge, length, scale, D, STEP, False)
    acc, total, peak = absorb_keys(acc, total, peak, q, K, V, rows, edge, end, length, scale, D, STEP, True)
    out_block = tl.make_block_ptr(Out + head * length * D, (length, D), (D, 1), (first, 0), (ROWS, D), (1, 0))
    tl.store(out_block, (acc / total[:, None]).to(tl.float16), boundary_check=(0,))


def main(batch: int = 2, kv_heads: int = 4, length: int = 2048) -> None:
    q = torch.randn(batch * kv_heads * GROUP, length, HEAD_DIM, device="cuda", dtype=torch.float16)
    k = torch.randn(batch * kv_heads, length, HEAD_DIM, device="cuda", dtype=torch.float16)
    v, out = torch.randn_like(k), torch.empty_like(q)
    scale_log2 = HEAD_DIM**-0.5 * 1.4426950408889634
    causal_attention_kernel[lambda meta: (triton.cdiv(length, meta["ROWS"]), len(q))](
        q, k, v, out, length, scale_log2, GROUP, HEAD_DIM, ROWS=128, STEP=64, num_warps=8, num_stages=3
    )
    rows = torch.arange(0, length, 13, device="cuda")
    scores = q[-1, rows].float() @ k[-1].float().T * HEAD_DIM**-0.5
    scores = scores.masked_fill(rows[:, None] < torch.arange(length, device="cuda"), float("-inf"))
    torch.testing.assert_close(
        out[-1, rows].float(), scores.softmax(-1) @ v[-1].float(), atol=1e-2, rtol=1e-2
    )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
