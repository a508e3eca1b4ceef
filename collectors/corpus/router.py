"""Log-softmax and top choice over at most 256 experts. Usage: router.py [TOKENS EXPERTS]"""

import sys

import torch
import triton
import triton.language as tl

MAX_EXPERTS = 256


@triton.jit
def router_kernel(
    logits_ptr,
    log_probs_ptr,
    choice_ptr,
    gate_ptr,
    n_tokens,
    n_experts,
    PADDED: tl.constexpr,
    TOKENS: tl.constexpr,
):
    tokens = tl.program_id(0) * TOKENS + tl.arange(0, TOKENS)
    experts = tl.arange(0, PADDED)[None, :]
    live = tokens < n_tokens
    offsets = tokens[:, None] * n_experts + experts
    mask = live[:, None] & (experts < n_experts)
    logits = tl.load(logits_ptr + offsets, mask=mask, other=-1e30)
    peak, choice = tl.max(logits, 1, return_indices=True)
    shifted = logits - peak[:, None]
    total = tl.sum(tl.exp(shifted), 1)
    tl.store(log_probs_ptr + offsets, (shifted - tl.log(total)[:, None]).to(tl.float16), mask=mask)
    tl.store(choice_ptr + tokens, choice, mask=live)
    tl.store(gate_ptr + tokens, 1 / total, mask=live)


def main(tokens: int = 65536, experts: int = 256) -> None:
    if experts > MAX_EXPERTS:
        sys.exit(f"EXPERTS must be at most {MAX_EXPERTS}: a program holds whole rows")
    logits = torch.randn(tokens, experts, device="cuda")
    log_probs = torch.empty(tokens, experts, device="cuda", dtype=torch.float16)
    choice = torch.empty(tokens, device="cuda", dtype=torch.int32)
    gate = torch.empty(tokens, device="cuda")
    router_kernel[lambda meta: (triton.cdiv(tokens, meta["TOKENS"]),)](
        logits, log_probs, choice, gate, tokens, experts, MAX_EXPERTS, TOKENS=8, num_warps=4
    )
    expected = logits[-64:].log_softmax(1)
    torch.testing.assert_close(log_probs[-64:].float(), expected, atol=1e-2, rtol=1e-2)
    torch.testing.assert_close(gate[-64:], expected.amax(1).exp(), atol=1e-4, rtol=1e-3)
    torch.testing.assert_close(choice[-64:].long(), logits[-64:].argmax(1))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
