"""Liger-Kernel's RoPE, forward and backward. Usage: liger_rope.py [BATCH LENGTH HEADS KV_HEADS DIM]"""

import sys

import torch
from liger_kernel.ops.rope import LigerRopeFunction


def main(batch: int = 2, length: int = 2048, heads: int = 32, kv_heads: int = 8, dim: int = 128) -> None:
    q, k = (
        torch.randn(batch, length, count, dim, device="cuda", dtype=torch.float16, requires_grad=True)
        for count in (heads, kv_heads)
    )
    angle = torch.rand(1, length, dim // 2, device="cuda").repeat(1, 1, 2) * 6
    cos, sin = angle.cos().half(), angle.sin().half()
    # The rotation is in place, so the reference comes first.
    last = q[-1, -1].float()
    expected = last * cos[0, -1] + torch.cat([-last[:, dim // 2 :], last[:, : dim // 2]], 1) * sin[0, -1]
    turned = LigerRopeFunction.apply(q.transpose(1, 2), k.transpose(1, 2), cos, sin)
    torch.autograd.backward(turned, [torch.randn_like(tensor) for tensor in turned])
    torch.testing.assert_close(turned[0][-1, :, -1].float(), expected, atol=2e-2, rtol=2e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
