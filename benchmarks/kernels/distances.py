"""Manhattan distances between all rows of two matrices, on a three-dimensional tile."""

import torch
import triton
import triton.language as tl


@triton.jit
def distances(a, b, out, M, N, K, ROWS: tl.constexpr, COLUMNS: tl.constexpr, DEPTH: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    columns = tl.program_id(1) * COLUMNS + tl.arange(0, COLUMNS)
    total = tl.zeros((ROWS, COLUMNS), tl.float32)
    for start in range(0, K, DEPTH):
        at = start + tl.arange(0, DEPTH)[None, :]
        left = tl.load(a + rows[:, None] * K + at, mask=(rows[:, None] < M) & (at < K), other=0.0)
        right = tl.load(b + columns[:, None] * K + at, mask=(columns[:, None] < N) & (at < K), other=0.0)
        total += tl.sum(tl.abs(left[:, None, :] - right[None, :, :]), 2)
    inside = (rows[:, None] < M) & (columns[None, :] < N)
    tl.store(out + rows[:, None] * N + columns[None, :], total, mask=inside)


a, b = torch.randn(2, 2048, 256, device="cuda")
out = a.new_empty(2048, 2048)
distances[lambda meta: (triton.cdiv(2048, meta["ROWS"]), triton.cdiv(2048, meta["COLUMNS"]))](
    a, b, out, 2048, 2048, 256, ROWS=16, COLUMNS=16, DEPTH=16
)
torch.testing.assert_close(out[:8], (a[:8, None] - b).abs().sum(2), rtol=1e-4, atol=1e-3)
