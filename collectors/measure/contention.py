"""Notices that another process is computing on the GPU, which would inflate our times.

Processes take turns on a GPU, a millisecond or two at a time. So a train of short, equal kernels is queued.
If it shares the GPU, a few of them appear to take many times as long as the others. Unlike a list of the
GPU's processes, this works in a container, and takes no notice of a process that only holds memory.
"""

import itertools
import statistics

import torch

from collectors.measure.timing import recorded_event
from collectors.runtime.torch_api import spin_gpu

TRAIN_KERNELS = 40
KERNEL_CLOCKS = 250_000
"""With these, a train lasts about 6 ms, which is several turns."""
HEAD_START_CLOCKS = 4_000_000
"""The GPU is kept busy for this long while the host queues the train."""
MAX_LOST_SHARE = 0.1
TRAINS = 3
"""This many trains in a row must be held up, since a busy host can hold up one."""


def gpu_is_contended() -> bool:
    """Return whether another process is taking turns on the current GPU."""
    return all(_train_is_held_up() for _ in range(TRAINS))


def _train_is_held_up() -> bool:
    spin_gpu(HEAD_START_CLOCKS)
    events = [recorded_event()]
    for _ in range(TRAIN_KERNELS):
        spin_gpu(KERNEL_CLOCKS)
        events.append(recorded_event())
    torch.cuda.synchronize()
    times_ms = [start.elapsed_time(end) for start, end in itertools.pairwise(events)]
    lost_ms = sum(times_ms) - TRAIN_KERNELS * statistics.median(times_ms)
    return bool(lost_ms > MAX_LOST_SHARE * sum(times_ms))
