"""Uneven groups of rows, each times its own matrix. Usage: grouped_gemm.py [GROUPS MEAN_ROWS N K]"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def grouped_gemm_kernel(
    x_ptr,
    w_ptr,
    y_ptr,
    offsets_ptr,
    N,
    K,
    TM: tl.constexpr,
    TN: tl.constexpr,
    TK: tl.constexpr,
    LANES: tl.constexpr,
):
    # LANES programs take turns over the row tiles of a group, whose size only the device knows.
    group = tl.program_id(2)
    begin = tl.load(offsets_ptr + group)
    end = tl.load(offsets_ptr + group + 1)
    columns = tl.program_id(0) * TN + tl.arange(0, TN)[None, :]
    w_ptr += group.to(tl.int64) * K * N
    for top in range(begin + tl.program_id(1) * TM, end, LANES * TM):
        rows = top + tl.arange(0, TM)[:, None]
        acc = tl.zeros((TM, TN), tl.float32)
        for k in range(0, K, TK):
            depth = k + tl.arange(0, TK)
            x = tl.load(x_ptr + rows * K + depth[None, :], (rows < end) & (depth[None, :] < K), 0.0)
            w = tl.load(w_ptr + depth[:, None] * N + columns, (depth[:, None] < K) & (columns < N), 0.0)
            acc += tl.dot(x, w)
        tl.store(y_ptr + rows * N + columns, acc.to(tl.float16), (rows < end) & (columns < N))


def main(groups: int = 8, mean_rows: int = 1024, n: int = 2048, k: int = 1024) -> None:
    inner = [group * mean_rows + group * 37 % 11 * mean_rows // 16 for group in range(groups)]
    offsets = torch.tensor([*inner, groups * mean_rows], device="cuda", dtype=torch.int32)
    x = torch.randn(groups * mean_rows, k, device="cuda", dtype=torch.float16)
    w = torch.randn(groups, k, n, device="cuda", dtype=torch.float16).mul_(k**-0.5)
    y = torch.empty(len(x), n, device="cuda", dtype=torch.float16)
    grouped_gemm_kernel[lambda meta: (triton.cdiv(n, meta["TN"]), meta["LANES"], groups)](
        x, w, y, offsets, n, k, TM=128, TN=128, TK=64, LANES=4, num_warps=8, num_stages=3
    )
    last = slice(max(inner[-1], len(x) - 128), None)
    torch.testing.assert_close(y[last].float(), x[last].float() @ w[-1].float(), atol=1e-2, rtol=1e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
