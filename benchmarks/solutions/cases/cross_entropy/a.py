"""Model-written. Handles four samples per program and accumulates the loss with one atomic each."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def ce_rows_kernel(x_ptr, y_ptr, loss_ptr, B, C, ROWS: tl.constexpr, COLS: tl.constexpr):
    rows = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    row_mask = rows < B
    m = tl.full((ROWS,), -1e30, tl.float32)
    denom = tl.zeros((ROWS,), tl.float32)
    for c0 in range(0, C, COLS):
        cols = c0 + tl.arange(0, COLS)
        x = tl.load(
            x_ptr + rows[:, None] * C + cols[None, :],
            mask=row_mask[:, None] & (cols[None, :] < C),
            other=-1e30,
        )
        m_new = tl.maximum(m, tl.max(x, axis=1))
        denom = denom * tl.exp(m - m_new) + tl.sum(tl.exp(x - m_new[:, None]), axis=1)
        m = m_new
    y = tl.load(y_ptr + rows, mask=row_mask, other=0)
    correct = tl.load(x_ptr + rows * C + y, mask=row_mask, other=0.0)
    tl.atomic_add(loss_ptr, tl.sum(tl.where(row_mask, m + tl.log(denom) - correct, 0.0), axis=0))


class ModelNew(nn.Module):
    def __init__(self):
        super().__init__()

    def forward(self, predictions, targets):
        B, C = predictions.shape
        loss = torch.zeros(1, device=predictions.device, dtype=torch.float32)
        ce_rows_kernel[(triton.cdiv(B, 4),)](
            predictions.contiguous(), targets, loss, B, C, ROWS=4, COLS=1024, num_warps=8
        )
        return loss[0]
