"""Sets `tuner predict --all` against the time and peak memory of three training steps.

Needs a GPU. The models are those of `examples/training.py`.
"""

import gc
import runpy
from collections import Counter

import torch
from triton.testing import do_bench

import tuner
from benchmarks import ROOT
from benchmarks.command_line import new_parser

SCRIPT = ROOT / "examples/training.py"
OPERATORS_SHOWN = 18


def compare_operators(step, prediction):
    """Print the microseconds of PyTorch's costliest operators, as profiled and as predicted."""
    with torch.profiler.profile() as profile:
        step()
    measured_us = Counter()
    for event in profile.key_averages():
        if "aten::" in event.key:
            measured_us[event.key] = event.self_device_time_total
    predicted_us = Counter()
    for operator in prediction.operators:
        predicted_us[operator.name.partition("(")[0]] += operator.calls * operator.time_us
    for title, times_us in (("measured", measured_us), ("predicted", predicted_us)):
        cells = [f"{name} {time_us:.0f}" for name, time_us in times_us.most_common(OPERATORS_SHOWN)]
        print(f"  {title}:", ", ".join(cells))


def compare_step(model, by_operator):
    prediction = tuner.predict(SCRIPT, torch.cuda.get_device_name(), arguments=[model], step=True)
    torch.cuda.reset_peak_memory_stats()
    step = runpy.run_path(str(SCRIPT))["trainer"](model)
    for _ in range(2):  # The optimiser's state exists only from the second step on.
        step()
    peak_gib = torch.cuda.max_memory_allocated() / 2**30
    time_ms = do_bench(step, rep=500, return_mode="median")
    print(f"{model}: {time_ms:.1f} ms, predicted {prediction.step.time_ms:.1f};", end=" ")
    print(f"{peak_gib:.2f} GiB, predicted {prediction.step.peak_memory_gib:.2f}")
    if by_operator:
        compare_operators(step, prediction)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--profile", action="store_true", help="also compare each of PyTorch's operators")
    options = parser.parse_args()
    for model in ("gpt", "resnet", "vgg"):
        compare_step(model, by_operator=options.profile)
        gc.collect()
