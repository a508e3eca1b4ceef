"""Model-written. One program per output element, with a single contiguous load."""

import torch
import torch.nn as nn
import triton
import triton.language as tl


@triton.jit
def sum_reduce_kernel(input_ptr, output_ptr, reduce_size, inner_size, BLOCK_SIZE: tl.constexpr):
    outer_idx = tl.program_id(1)
    inner_idx = tl.program_id(0)
    start = (outer_idx * inner_size + inner_idx) * reduce_size
    offsets = tl.arange(0, BLOCK_SIZE)
    data = tl.load(input_ptr + start + offsets, mask=offsets < reduce_size, other=0.0)
    tl.store(output_ptr + outer_idx * inner_size + inner_idx, tl.sum(data, axis=0))


class ModelNew(nn.Module):
    def __init__(self, dim: int):
        super().__init__()
        self.dim = dim

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        outer, reduce_size, inner = x.shape
        output = torch.empty(outer, 1, inner, device=x.device, dtype=x.dtype)
        sum_reduce_kernel[(inner, outer)](
            x.contiguous(), output, reduce_size, inner, BLOCK_SIZE=triton.next_power_of_2(reduce_size)
        )
        return output
