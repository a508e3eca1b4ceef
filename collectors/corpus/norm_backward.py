"""RMS norm backward with atomic weight gradients. Usage: norm_backward.py [ROWS WIDTH], WIDTH <= 2048"""

import sys

import torch
import triton
import triton.language as tl

MAX_WIDTH = 2048


@triton.jit
def norm_backward_kernel(
    X,
    DY,
    Weight,
    InvRms,
    DX,
    DWeight,
    n_rows,
    width,
    PADDED: tl.constexpr,
    ROWS_EACH: tl.constexpr,
    STAGES: tl.constexpr,
):
    columns = tl.arange(0, PADDED)
    inside = columns < width
    weight = tl.load(Weight + columns, mask=inside, other=0.0)
    weight_grad = tl.zeros((PADDED,), tl.float32)
    first = tl.program_id(0) * ROWS_EACH
    for row in tl.range(first, tl.minimum(first + ROWS_EACH, n_rows), num_stages=STAGES):
        inv_rms = tl.load(InvRms + row)
        normal = tl.load(X + row * width + columns, mask=inside, other=0.0).to(tl.float32) * inv_rms
        dy = tl.load(DY + row * width + columns, mask=inside, other=0.0).to(tl.float32)
        weight_grad += dy * normal
        scaled = dy * weight
        dx = (scaled - normal * (tl.sum(scaled * normal) / width)) * inv_rms
        tl.store(DX + row * width + columns, dx.to(tl.float16), mask=inside)
    tl.atomic_add(DWeight + columns, weight_grad / n_rows, mask=inside, sem="relaxed")


def main(rows: int = 16384, width: int = 2048) -> None:
    if width > MAX_WIDTH:
        sys.exit(f"WIDTH must be at most {MAX_WIDTH}: a program holds a whole row")
    x, dy = (torch.randn(rows, width, device="cuda", dtype=torch.float16) for _ in range(2))
    weight = torch.randn(width, device="cuda")
    inv_rms = torch.rand(rows, device="cuda") * 0.1 + 0.95
    dx, weight_grad = torch.empty_like(x), torch.zeros_like(weight)
    norm_backward_kernel[lambda meta: (triton.cdiv(rows, meta["ROWS_EACH"]),)](
        x, dy, weight, inv_rms, dx, weight_grad, rows, width, MAX_WIDTH, ROWS_EACH=16, STAGES=2, num_warps=8
    )
    normal, scaled = x[-16:] * inv_rms[-16:, None], dy[-16:] * weight
    expected = (scaled - normal * (scaled * normal).mean(1, keepdim=True)) * inv_rms[-16:, None]
    torch.testing.assert_close(dx[-16:].float(), expected, atol=1e-2, rtol=1e-2)
    expected = (x[:, -16:] * inv_rms[:, None] * dy[:, -16:]).mean(0)
    torch.testing.assert_close(weight_grad[-16:], expected, atol=1e-4, rtol=1e-3)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
