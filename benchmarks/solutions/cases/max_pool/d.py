"""Model-written. Separable pooling: one launch along the width and one along the height."""

import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def pool_axis(
    src,
    dst,
    count,
    size_in,
    size_out,
    inner,
    WINDOW: tl.constexpr,
    STEP: tl.constexpr,
    PAD: tl.constexpr,
    BLOCK: tl.constexpr,
):
    e = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    rest = e // inner
    first = (rest % size_out) * STEP - PAD
    base = (rest // size_out) * size_in * inner + e % inner
    m = tl.full([BLOCK], -float("inf"), dtype=tl.float32)
    for t in tl.static_range(WINDOW):
        pos = first + t
        v = tl.load(
            src + base + pos * inner, mask=(e < count) & (pos >= 0) & (pos < size_in), other=-float("inf")
        )
        m = tl.where(v > m, v, m)
    tl.store(dst + e, m, mask=e < count)


class ModelNew(nn.Module):
    def __init__(self, kernel_size, stride, padding):
        super().__init__()
        self.kernel_size, self.stride, self.padding = kernel_size, stride, padding

    def _pool(self, x, axis):
        shape = list(x.shape)
        shape[axis] = (shape[axis] + 2 * self.padding - self.kernel_size) // self.stride + 1
        y = x.new_empty(shape)
        pool_axis[(triton.cdiv(y.numel(), 1024),)](
            x,
            y,
            y.numel(),
            x.shape[axis],
            shape[axis],
            x.stride(axis),
            self.kernel_size,
            self.stride,
            self.padding,
            1024,
        )
        return y

    def forward(self, x):
        return self._pool(self._pool(x.contiguous(), 3), 2)
