"""The cross-entropy loss over a large vocabulary, with the log-sum-exp saved for the backward pass."""

import torch
import triton
import triton.language as tl


@triton.jit
def cross_entropy_kernel(logits_ptr, labels_ptr, loss_ptr, lse_ptr, stride, vocab, BLOCK: tl.constexpr):
    row = tl.program_id(0).to(tl.int64)
    logits_ptr += row * stride
    label = tl.load(labels_ptr + row)
    m = float("-inf")
    total = 0.0
    for start in range(0, vocab, BLOCK):
        cols = start + tl.arange(0, BLOCK)
        z = tl.load(logits_ptr + cols, mask=cols < vocab, other=float("-inf")).to(tl.float32)
        m_new = tl.maximum(m, tl.max(z, axis=0))
        total = total * tl.exp(m - m_new) + tl.sum(tl.exp(z - m_new), axis=0)
        m = m_new
    lse = m + tl.log(total)
    loss = lse - tl.load(logits_ptr + label).to(tl.float32)
    tl.store(loss_ptr + row, loss)
    tl.store(lse_ptr + row, lse)


TOKENS = 4096
VOCAB = 32000

logits = torch.randn(TOKENS, VOCAB, device="cuda", dtype=torch.bfloat16)
labels = torch.randint(0, VOCAB, (TOKENS,), device="cuda")
loss = torch.empty(TOKENS, device="cuda")
lse = torch.empty(TOKENS, device="cuda")
cross_entropy_kernel[(TOKENS,)](logits, labels, loss, lse, logits.stride(0), VOCAB, BLOCK=4096, num_warps=4)
