"""Times the kernels of some operations where they stand, with PyTorch's profiler, and saves the results.

Usage: python profiled.py RESULTS.npz liger|fla|gems NAME...

Prints the microseconds that each kernel takes in one pass over the operations of `operations.py`.
RESULTS.npz gets every seventh element of each output and gradient.
"""

import json
import statistics
import sys
from collections import Counter

import numpy as np
import torch
from operations import LIBRARIES, run

PASSES = 9


def one_pass(operations):
    torch.manual_seed(0)
    return [result for operation in operations for result in run(operation)]


def times_us(operations):
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        one_pass(operations)
    totals = Counter()
    for event in profile.events():
        totals[event.name] += event.device_time
    return totals


if __name__ == "__main__":
    path, library, *names = sys.argv[1:]
    operations = list(map(LIBRARIES[library]().get, names))
    one_pass(operations)
    np.savez(path, *(tensor.detach().flatten()[::7].float().cpu() for tensor in one_pass(operations)))
    passes = [times_us(operations) for _ in range(PASSES)]
    print(json.dumps({name: statistics.median(totals[name] for totals in passes) for name in passes[0]}))
