"""A speech encoder of 24 layers in three stages, which make 7 distinct launches of three kernels."""

import torch
import triton
import triton.language as tl

CONFIGS = [
    triton.Config({"ROWS": rows, "COLUMNS": columns, "DEPTH": 32}, num_warps=4, num_stages=3)
    for rows, columns in ((64, 64), (128, 64), (64, 128), (128, 128))
]


@triton.autotune(CONFIGS, key=["frames"])
@triton.jit
def project(x, weight, y, frames, width, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    inside = rows[:, None] < frames
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, width, DEPTH):
        depth = start + tl.arange(0, DEPTH)
        left = tl.load(x + rows[:, None] * width + depth[None, :], mask=inside, other=0.0)
        right = tl.load(weight + depth[:, None] * width + columns[None, :])
        total = tl.dot(left, right, total)
    squared = tl.maximum(total, 0.0) * total
    tl.store(y + rows[:, None] * width + columns[None, :], squared.to(tl.bfloat16), mask=inside)


@triton.jit
def smooth(x, taps, y, frames, width, TAPS: tl.constexpr, BLOCK: tl.constexpr):
    frame = tl.program_id(0)
    channels = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    inside = channels < width
    total = tl.zeros((BLOCK,), tl.float32)
    for tap in range(TAPS):
        source = tl.minimum(frame + tap, frames - 1)
        values = tl.load(x + source * width + channels, mask=inside)
        total += values * tl.load(taps + tap * width + channels, mask=inside)
    tl.store(y + frame * width + channels, total.to(tl.bfloat16), mask=inside)


@triton.jit
def unit_length(x, width, BLOCK: tl.constexpr):
    channels = tl.arange(0, BLOCK)
    row = x + tl.program_id(0) * width + channels
    values = tl.load(row, mask=channels < width, other=0.0).to(tl.float32)
    tl.store(row, (values * tl.rsqrt(tl.sum(values * values) + 1e-6)).to(tl.bfloat16), mask=channels < width)


def embed(x, weight):
    frames, width = x.shape
    projected = torch.empty_like(x)
    project[lambda meta: (triton.cdiv(frames, meta["ROWS"]), width // meta["COLUMNS"])](
        x, weight, projected, frames, width
    )
    return projected


def layer(x, weight, taps):
    frames, width = x.shape
    smoothed = torch.empty_like(x)
    smooth[lambda meta: (frames, triton.cdiv(width, meta["BLOCK"]))](
        x, taps, smoothed, frames, width, TAPS=len(taps), BLOCK=512
    )
    y = x + torch.nn.functional.silu(smoothed) @ weight.T
    unit_length[(frames,)](y, width, BLOCK=triton.next_power_of_2(width))
    return y


def forward(x, weight, taps):
    x = embed(x, weight)
    for _ in range(3):
        for _ in range(8):
            x = layer(x, weight, taps)
        x = x[::2].contiguous()
    return x


def inputs(device):
    shapes = ((192000, 1536), (1536, 1536), (7, 1536))
    return tuple(torch.randn(shape, device=device, dtype=torch.bfloat16) for shape in shapes)


if __name__ == "__main__":
    forward(*inputs("cuda"))
