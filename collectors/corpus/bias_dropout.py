"""Residual plus dropout of a biased input, in several steps. Usage: bias_dropout.py [ROWS WIDTH]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def bias_dropout_kernel(
    x_ptr,
    bias_ptr,
    residual_ptr,
    y_ptr,
    count,
    width,
    keep,
    seed,
    LANES: tl.constexpr,
    STEPS: tl.constexpr,
    STAGES: tl.constexpr,
):
    for step in tl.range(STEPS, num_stages=STAGES):
        index = (tl.program_id(0) * STEPS + step) * LANES + tl.arange(0, LANES)
        inside = index < count
        x = tl.load(x_ptr + index, mask=inside, eviction_policy="evict_first").to(tl.float32)
        x += tl.load(bias_ptr + index % width, mask=inside, eviction_policy="evict_last").to(tl.float32)
        kept = tl.where(tl.rand(seed, index) < keep, x / keep, 0.0)
        tl.store(y_ptr + index, tl.load(residual_ptr + index, mask=inside) + kept, mask=inside)


def main(rows: int = 8192, width: int = 2048) -> None:
    keep, seed = 0.9, 1234
    x = torch.randn(rows, width, device="cuda", dtype=torch.float16)
    bias = torch.randn(width, device="cuda", dtype=torch.float16)
    residual = torch.randn(rows, width, device="cuda")
    y = torch.empty_like(residual)
    bias_dropout_kernel[lambda meta: (triton.cdiv(y.numel(), meta["LANES"] * meta["STEPS"]),)](
        x, bias, residual, y, y.numel(), width, keep, seed, LANES=512, STEPS=4, STAGES=2, num_warps=4
    )
    added = y[-16:] - residual[-16:]
    kept = added != 0
    torch.testing.assert_close(added, (x[-16:].float() + bias) / keep * kept, atol=1e-3, rtol=1e-3)
    torch.testing.assert_close(kept.float().mean(), added.new_tensor(keep), atol=0.1, rtol=0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
