"""`torch.compile`, forward and backward, with a size that may vary and with a kernel of the user's own."""

import torch
import triton
import triton.language as tl


@triton.autotune([triton.Config({"BLOCK": block}) for block in (128, 1024)], ["n"])
@triton.jit
def scaled(x, y, n, FACTOR: tl.constexpr, BLOCK: tl.constexpr):
    index = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(y + index, FACTOR * tl.load(x + index, index < n), index < n)


def loss(x):
    tripled, n = torch.empty_like(x), x.numel()
    scaled[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x.detach(), tripled, n, 3)
    return (x.sin() * tripled).logsumexp(-1)


x = torch.randn(2048, 1000, device="cuda", requires_grad=True)
got, want = torch.compile(loss, dynamic=True)(x), (x.sin() * 3 * x.detach()).logsumexp(-1)
torch.testing.assert_close(*[(out, *torch.autograd.grad(out.sum(), x)) for out in (got, want)])
