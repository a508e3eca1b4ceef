"""Follows the first finding of `tuner explain` for ten poor kernels, and measures the gain.

Needs a GPU. Each kernel has one fault, and an edit that is prepared to cure it. A finding that names another
fault counts as no gain.
"""

from functools import partial
from pathlib import Path

import torch
from triton.testing import do_bench

import tuner
from benchmarks.command_line import new_parser
from tests.scripts import poor

MIN_GAIN = 1.05


def follow_advice(name, kernel):
    """Print what the first finding for one case gains, and return that factor."""
    if not kernel.findings:
        print(f"{name}: no finding")
        return 1.0
    finding = kernel.findings[0]
    changes = finding.config or {"MENDED": finding.kind == poor.EDITS.get(name)}
    launch = poor.launcher(name)
    before_ms = do_bench(launch, return_mode="median")
    after_ms = do_bench(partial(launch, **changes), return_mode="median")
    gain = before_ms / after_ms
    times = f"{1e3 * before_ms:8.1f} us, forecast {kernel.time_us:7.1f}"
    print(f"{name:8}{finding.kind:16}{times}; gain {gain:6.2f}, predicted {finding.speedup:6.2f}")
    return gain


def main():
    new_parser(__doc__).parse_args()
    kernels = tuner.explain(Path(poor.__file__), torch.cuda.get_device_name()).kernels
    gains = [follow_advice(name, kernel) for name, kernel in zip(poor.CASES, kernels, strict=True)]
    print(f"{sum(gain >= MIN_GAIN for gain in gains)} of {len(gains)} gain at least 5%")
