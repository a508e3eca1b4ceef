"""Liger-Kernel's KL divergence, forward and backward. Usage: liger_kl_div.py [TOKENS WORDS]"""

import sys

import torch
from liger_kernel.ops.kl_div import LigerKLDivLossFunction


def main(tokens: int = 512, words: int = 32000) -> None:
    log_predicted = torch.randn(tokens, words, device="cuda").log_softmax(1).requires_grad_()
    target = torch.randn(tokens, words, device="cuda").softmax(1)
    loss = LigerKLDivLossFunction.apply(log_predicted, target, "batchmean")
    loss.backward()
    torch.testing.assert_close(log_predicted.grad[-16:] * tokens, -target[-16:], atol=1e-7, rtol=1e-3)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
