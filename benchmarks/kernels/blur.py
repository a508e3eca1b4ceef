"""A 5x5 filter over an image, fully unrolled."""

import torch
import triton
import triton.language as tl


@triton.jit
def blur(image, weights, out, height, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr):
    y = tl.program_id(1) * ROWS + tl.arange(0, ROWS)[:, None]
    x = tl.program_id(0) * COLUMNS + tl.arange(0, COLUMNS)[None, :]
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for dy in tl.static_range(-2, 3):
        for dx in tl.static_range(-2, 3):
            inside = (y + dy >= 0) & (y + dy < height) & (x + dx >= 0) & (x + dx < width)
            pixels = tl.load(image + (y + dy) * width + x + dx, mask=inside, other=0.0)
            total += pixels * tl.load(weights + dy * 5 + dx + 12)
    tl.store(out + y * width + x, total, mask=(y < height) & (x < width))


image, weights = torch.randn(4096, 4096, device="cuda"), torch.rand(5, 5, device="cuda")
out = torch.empty_like(image)
blur[lambda meta: (triton.cdiv(4096, meta["COLUMNS"]), triton.cdiv(4096, meta["ROWS"]))](
    image, weights, out, 4096, 4096, ROWS=8, COLUMNS=64
)
torch.testing.assert_close(out[2, 2], (image[:5, :5] * weights).sum(), rtol=1e-4, atol=1e-4)
