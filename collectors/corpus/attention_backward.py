"""Key and value gradients of causal attention. Usage: attention_backward.py [HEADS LENGTH]"""

import sys

import torch
import triton
import triton.language as tl

HEAD_DIM = 64


@triton.jit
def key_value_grad_kernel(
    Q,
    K,
    V,
    DO,
    LSE,
    Delta,
    DK,
    DV,
    length,
    scale,
    HEAD_DIM: tl.constexpr,
    KEYS: tl.constexpr,
    QUERIES: tl.constexpr,
):
    first_key = tl.program_id(0) * KEYS
    base = tl.program_id(1) * length
    keys = first_key + tl.arange(0, KEYS)
    dims = tl.arange(0, HEAD_DIM)[None, :]
    key_offsets = (base + keys[:, None]) * HEAD_DIM + dims
    k = tl.load(K + key_offsets, mask=keys[:, None] < length, other=0.0)
    v = tl.load(V + key_offsets, mask=keys[:, None] < length, other=0.0)
    dk = tl.zeros((KEYS, HEAD_DIM), tl.float32)
    dv = tl.zeros((KEYS, HEAD_DIM), tl.float32)
    for start in range(first_key // QUERIES * QUERIES, length, QUERIES):
        queries = start + tl.arange(0, QUERIES)
        live = queries < length
        offsets = (base + queries[:, None]) * HEAD_DIM + dims
        q = tl.load(Q + offsets, mask=live[:, None], other=0.0)
        do = tl.load(DO + offsets, mask=live[:, None], other=0.0)
        lse = tl.load(LSE + base + queries, mask=live, other=0.0)
        delta = tl.load(Delta + base + queries, mask=live, other=0.0)
        p = tl.exp(tl.dot(k, tl.trans(q)) * scale - lse[None, :])
        p = tl.where(keys[:, None] <= queries[None, :], p, 0.0)
        dv += tl.dot(p.to(tl.float16), do)
        ds = p * (tl.dot(v, tl.trans(do)) - delta[None, :])
        dk += tl.dot(ds.to(tl.float16), q)
    tl.store(DK + key_offsets, (dk * scale).to(tl.float16), mask=keys[:, None] < length)
    tl.store(DV + key_offsets, dv.to(tl.float16), mask=keys[:, None] < length)


def main(heads: int = 32, length: int = 2048) -> None:
    scale = HEAD_DIM**-0.5
    q, k, v, do = (torch.randn(heads, length, HEAD_DIM, device="cuda", dtype=torch.float16) for _ in range(4))
    # Typical values stand in for the row statistics that a forward pass saves.
    lse = torch.arange(1.0, length + 1, device="cuda").log() + torch.rand(heads, length, device="cuda") + 1
    delta = torch.randn(heads, length, device="cuda")
    dk, dv = torch.empty_like(k), torch.empty_like(v)
    key_value_grad_kernel[lambda meta: (triton.cdiv(length, meta["KEYS"]), heads)](
        q,
        k,
        v,
        do,
        lse,
        delta,
        dk,
        dv,
        length,
        scale,
        HEAD_DIM,
        KEYS=64,
        QUERIES=64,
        num_warps=4,
        num_stages=2,
    )
    keys = torch.arange(0, length, 13, device="cuda")
    p = (k[-1, keys].float() @ q[-1].float().T * scale - lse[-1]).exp()
    p = p * (keys[:, None] <= torch.arange(length, device="cuda"))
    ds = p * (v[-1, keys].float() @ do[-1].float().T - delta[-1])
    expected = [ds @ q[-1].float() * scale, p @ do[-1].float()]
    torch.testing.assert_close([dk[-1, keys].float(), dv[-1, keys].float()], expected, atol=2e-2, rtol=2e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
