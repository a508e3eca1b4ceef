"""State-space scan with input-dependent steps. Usage: selective_scan.py [BATCH CHANNELS LENGTH]"""

import sys

import torch
import triton
import triton.language as tl

STATES = 8


@triton.jit
def compose(earlier_gain, earlier_shift, gain, shift):
    return earlier_gain * gain, earlier_shift * gain + shift


@triton.jit
def selective_scan_kernel(U, Step, Rate, B, C, Y, length, STATES: tl.constexpr, SPAN: tl.constexpr):
    channel, batch = tl.program_id(0), tl.program_id(1)
    row = (batch * tl.num_programs(0) + channel) * length
    states = tl.arange(0, STATES)[:, None]
    lanes = tl.arange(0, SPAN)
    rate = tl.load(Rate + channel * STATES + states)
    carry = tl.zeros((STATES,), tl.float32)
    for start in range(0, length, SPAN):
        time = start + lanes
        live = time < length
        step = tl.load(Step + row + time, mask=live, other=0.0).to(tl.float32)
        u = tl.load(U + row + time, mask=live, other=0.0).to(tl.float32)
        shared = (batch * STATES + states) * length + time[None, :]
        drive = tl.load(B + shared, mask=live[None, :], other=0.0) * (step * u)[None, :]
        gain, shift = tl.associative_scan((tl.exp(rate * step[None, :]), drive), 1, compose)
        hidden = gain * carry[:, None] + shift
        y = tl.sum(hidden * tl.load(C + shared, mask=live[None, :], other=0.0), 0)
        tl.store(Y + row + time, y.to(tl.float16), mask=live)
        carry = tl.sum(tl.where(lanes[None, :] == SPAN - 1, hidden, 0.0), 1)


def main(batch: int = 2, channels: int = 2048, length: int = 2048) -> None:
    u = torch.randn(batch, channels, length, device="cuda", dtype=torch.float16)
    step = torch.rand_like(u).mul_(0.2)
    rate = -0.2 - torch.rand(channels, STATES, device="cuda")
    b, c = (torch.randn(batch, STATES, length, device="cuda") for _ in range(2))
    y = torch.empty_like(u)
    selective_scan_kernel[lambda meta: (channels, batch)](
        u, step, rate, b, c, y, length, STATES, SPAN=128, num_warps=4
    )
    steps = step[-1, -1].float()
    still_to_come = steps.flip(0).cumsum(0).flip(0) - steps
    hidden = ((rate[-1, :, None] * still_to_come).exp() * b[-1] * steps * u[-1, -1]).sum(1)
    torch.testing.assert_close(y[-1, -1, -1].float(), (hidden * c[-1, :, -1]).sum(), atol=1e-2, rtol=1e-2)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
