"""Follows the first finding of `tuner explain` for ten poor kernels, and measures what it gains.

Usage: python benchmarks/advice.py

Needs a GPU. A finding that names another edit than the kernel's prepared one counts as no gain.
"""

import runpy
from functools import partial
from pathlib import Path

import torch
from triton.testing import do_bench

import tuner

SCRIPT, MIN_GAIN = Path(__file__).resolve().parent / "kernels/poor.py", 1.05


def main():
    poor, gains = runpy.run_path(str(SCRIPT)), []
    for name, kernel in zip(
        poor["CASES"], tuner.explain(SCRIPT, torch.cuda.get_device_name()).kernels, strict=True
    ):
        launch, first = poor["launcher"](name), next(iter(kernel.findings), None)
        if not first:
            print(f"{name}: no finding")
            continue
        changes = first.config or {"MENDED": first.kind == poor["EDITS"].get(name)}
        before_ms, after_ms = (
            do_bench(partial(launch, **own), return_mode="median") for own in ({}, changes)
        )
        gains.append(before_ms / after_ms)
        times = f"{1e3 * before_ms:8.1f} us, forecast {kernel.time_us:7.1f}"
        print(f"{name:8}{first.kind:16}{times}; gain {gains[-1]:6.2f}, predicted {first.speedup:6.2f}")
    print(f"{sum(gain >= MIN_GAIN for gain in gains)} of {len(poor['CASES'])} gain at least 5%")


if __name__ == "__main__":
    main()
