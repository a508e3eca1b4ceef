"""`tuner predict --all` against the measured time and peak memory of three training steps.

Usage: python benchmarks/training_steps.py [--profile]

Needs a GPU. `--profile` lists the measured and the predicted time of each of PyTorch's operators.
"""

import gc
import runpy
import sys
from collections import Counter
from pathlib import Path

import torch
from triton.testing import do_bench

import tuner

SCRIPT = Path(__file__).resolve().parents[1] / "examples/training.py"


def compare_operators(step, answer):
    with torch.profiler.profile() as profile:
        step()
    measured = Counter(
        {own.key: own.self_device_time_total for own in profile.key_averages() if "aten::" in own.key}
    )
    predicted = Counter()
    for own in answer.operators:
        predicted[own.name.partition("(")[0]] += own.calls * own.time_us
    for title, times_us in (("measured", measured), ("predicted", predicted)):
        print(f"  {title}:", ", ".join(f"{name} {time_us:.0f}" for name, time_us in times_us.most_common(18)))


def main():
    for kind in ("gpt", "resnet", "vgg"):
        answer = tuner.predict(SCRIPT, torch.cuda.get_device_name(), arguments=[kind], step=True)
        torch.cuda.reset_peak_memory_stats()
        step = runpy.run_path(str(SCRIPT))["trainer"](kind)
        step(), step()
        peak_gib, time_ms = (
            torch.cuda.max_memory_allocated() / 2**30,
            do_bench(step, rep=500, return_mode="median"),
        )
        ours = answer.step
        print(f"{kind}: {time_ms:.1f} ms, predicted {ours.time_ms:.1f};", end=" ")
        print(f"{peak_gib:.2f} GiB, predicted {ours.peak_memory_gib:.2f}")
        if "--profile" in sys.argv:
            compare_operators(step, answer)
        del step
        gc.collect()


if __name__ == "__main__":
    main()
