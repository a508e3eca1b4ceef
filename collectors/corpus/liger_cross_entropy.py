"""Liger-Kernel's cross-entropy, forward and backward. Usage: liger_cross_entropy.py [TOKENS WORDS]"""

import sys

import torch
from liger_kernel.ops.cross_entropy import LigerCrossEntropyFunction


def main(tokens: int = 1024, words: int = 32000) -> None:
    logits = torch.randn(tokens, words, device="cuda", dtype=torch.bfloat16, requires_grad=True)
    labels = torch.randint(words, (tokens,), device="cuda")
    # The gradient may overwrite the logits, so the reference comes first.
    expected = torch.nn.functional.cross_entropy(logits[-16:].float(), labels[-16:], reduction="none")
    loss, *_ = LigerCrossEntropyFunction.apply(logits, labels, None, -100, 0.0, 0.0, "none")
    loss.backward(torch.rand_like(loss))
    torch.testing.assert_close(loss[-16:].float(), expected, atol=2e-2, rtol=2e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
