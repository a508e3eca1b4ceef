"""The gated linear recurrence h[t] = a[t] * h[t - 1] + x[t], scanned in chunks along time."""

import torch
import triton
import triton.language as tl


@triton.jit
def compose(a1, x1, a2, x2):
    return a1 * a2, a2 * x1 + x2


@triton.jit
def gated_scan_kernel(gate_ptr, x_ptr, h_ptr, length, channel_stride, time_stride, CHUNK: tl.constexpr):
    base = tl.program_id(0) * channel_stride
    steps = tl.arange(0, CHUNK)
    state = 0.0
    for t0 in range(0, length, CHUNK):
        offsets = base + (t0 + steps) * time_stride
        a = tl.load(gate_ptr + offsets)
        x = tl.load(x_ptr + offsets)
        decay, h = tl.associative_scan((a, x), 0, compose)
        h += decay * state
        tl.store(h_ptr + offsets, h)
        state = tl.sum(tl.where(steps == CHUNK - 1, h, 0.0), axis=0)


CHANNELS = 4096
LENGTH = 4096

gate = torch.rand(CHANNELS, LENGTH, device="cuda")
x = torch.randn(CHANNELS, LENGTH, device="cuda")
h = torch.empty_like(x)
gated_scan_kernel[(CHANNELS,)](gate, x, h, LENGTH, x.stride(0), x.stride(1), CHUNK=1024, num_warps=4)
