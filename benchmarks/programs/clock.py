"""The clock of the programs in this folder."""

import os
import sys
import time

import torch


def print_step_time(step, warm_up, timed):
    """Call `step` with each tuple of arguments in `warm_up` and then in `timed`, and print the latter's mean.

    With TAKE_TURNS set, the timed steps run once for each line of the standard input. So several processes
    can start together, and still have the GPU to themselves while they are timed.
    """
    _mean_us(step, warm_up)
    if "TAKE_TURNS" in os.environ:
        print("ready", os.getpid(), flush=True)
        for _ in sys.stdin:
            print(f"time_us={_mean_us(step, timed):.1f}", flush=True)
    else:
        print(f"time_us={_mean_us(step, timed):.1f}")


def _mean_us(step, calls):
    began = time.perf_counter()
    for arguments in calls:
        step(*arguments)
    torch.cuda.synchronize()
    return 1e6 * (time.perf_counter() - began) / len(calls)
