"""Checks our winner and Helion's against PyTorch, times them in turn, and prints the outcome as JSON.

Usage: python time_winners.py OUR_RESULTS HELION_CONFIG NAME SIZES...

OUR_RESULTS is a `.tuner` folder, and HELION_CONFIG is a JSON object.
"""

import importlib
import json
import statistics
import sys
from functools import partial

import helion
import helion_kernels
import torch

import tuner
from collectors.measure import timing

ROUNDS = 10
LAUNCHES_PER_ROUND = 20
TOLERANCES = {torch.float16: 5e-3, torch.float32: 1e-4}
"""For each dtype of an output, the largest relative error of a row that counts as right."""


def worst_row_error(output, expected):
    """Return the largest relative error of a row, by its norm. Each element of a vector counts as a row."""
    if expected.ndim == 1:
        return worst_row_error(output[:, None], expected[:, None])
    errors = (output.float() - expected).norm(dim=-1) / expected.norm(dim=-1)
    return errors.max().item()


def median_times_us(launches):
    """Time the named launches with L2 flushed, in rounds of alternating order. Return each one's median."""
    times_us = {name: [] for name in launches}
    order = list(launches)
    for _ in range(ROUNDS):
        for name in order:
            # A second flush before each launch keeps the GPU behind the host, so no launcher's time counts.
            times_us[name] += timing.cold_times_us(launches[name], timing.flush_l2, LAUNCHES_PER_ROUND)
        order.reverse()
    return {name: statistics.median(times) for name, times in times_us.items()}


def main():
    our_results, helion_config, name, *sizes = sys.argv[1:]
    tuner.apply(our_results)
    script = importlib.import_module(name)
    inputs = script.make_inputs(*map(int, sizes))
    helion_kernel = getattr(helion_kernels, name).bind(inputs)
    helion_kernel.set_config(helion.Config.from_json(helion_config))
    launches = {"tuner": partial(script.run, *inputs), "helion": partial(helion_kernel, *inputs)}

    # Both outputs are kept, so that neither kernel is given memory that already holds the answer.
    outputs = {side: launch() for side, launch in launches.items()}
    expected = script.reference(*inputs)
    outcome = {}
    for side, time_us in median_times_us(launches).items():
        error = worst_row_error(outputs[side], expected)
        outcome[side] = {
            "time_us": time_us,
            "error": error,
            "is_right": error <= TOLERANCES[outputs[side].dtype],
        }
    print(json.dumps(outcome))


if __name__ == "__main__":
    main()
