"""3x3 max pooling with stride 2 over fp32 planes, by flat index. Usage: max_pool.py [PLANES HEIGHT WIDTH]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def max_pool_kernel(source, target, n_outputs, height, width, out_height, out_width, OUTPUTS: tl.constexpr):
    index = tl.program_id(0) * OUTPUTS + tl.arange(0, OUTPUTS)
    x = index % out_width * 2
    y = index // out_width % out_height * 2
    plane = index // (out_width * out_height)
    best = tl.full((OUTPUTS,), float("-inf"), tl.float32)
    for dy in tl.static_range(-1, 2):
        row_inside = (index < n_outputs) & (y + dy >= 0) & (y + dy < height)
        for dx in tl.static_range(-1, 2):
            inside = row_inside & (x + dx >= 0) & (x + dx < width)
            cell = (plane * height + y + dy) * width + x + dx
            best = tl.maximum(best, tl.load(source + cell, mask=inside, other=float("-inf")))
    tl.store(target + index, best, mask=index < n_outputs)


def main(planes: int = 2048, height: int = 128, width: int = 128) -> None:
    x = torch.randn(planes, height, width, device="cuda")
    y = torch.empty(planes, triton.cdiv(height, 2), triton.cdiv(width, 2), device="cuda")
    max_pool_kernel[lambda meta: (triton.cdiv(y.numel(), meta["OUTPUTS"]),)](
        x, y, y.numel(), height, width, *y.shape[1:], OUTPUTS=512, num_warps=4
    )
    torch.testing.assert_close(y[-1:], torch.nn.functional.max_pool2d(x[-1:], 3, 2, 1), atol=0, rtol=0)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
