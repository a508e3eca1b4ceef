"""Times every configuration of the rules' families at each of their shapes, and writes a table for each.

Needs a GPU. All cores but one compile into Triton's cache, while that one checks and times the families that
are ready. A time is the median of cold launches, made in shuffled rounds.
"""

import csv
import multiprocessing
import os
import random
import runpy
import statistics
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from unittest import mock

import torch
import triton

from benchmarks.command_line import new_parser
from benchmarks.configs import all_configs
from benchmarks.rules.families import FAMILIES, HELD_OUT
from collectors.measure.timing import cold_times_us
from collectors.records.sizes import ALIGNMENT

ROUNDS = 3
LAUNCHES_PER_ROUND = 3
CONTENDER_RATIO = 1.5
"""A configuration that is this much slower than the best in the first round is not timed again."""
TOLERANCE = 0.02
"""The largest error of an output, as a share of its largest value."""


@dataclass
class Call:
    """A script's call of its kernel."""

    kernel: triton.JITFunction
    grid: object
    arguments: tuple
    keywords: dict
    outputs: list[torch.Tensor]

    def launch(self, config):
        self.kernel[self.grid](*self.arguments, **(self.keywords | config))

    def specialisation(self):
        """Return what decides the binary that Triton compiles, besides the configuration."""
        return tuple((value == 1, value % ALIGNMENT == 0) for value in self.arguments if type(value) is int)


@cache
def script_globals(name):
    return runpy.run_path(str(FAMILIES[name].script))


def record_call(name, shape):
    """Run a family's script at one shape, and return its call. Its outputs are the tensors that changed."""
    calls = []
    real_run = triton.JITFunction.run

    def recording_run(kernel, *arguments, grid, warmup, **keywords):
        tensors = [value for value in arguments if isinstance(value, torch.Tensor)]
        copies = [tensor.clone() for tensor in tensors]
        real_run(kernel, *arguments, grid=grid, warmup=warmup, **keywords)
        outputs = [tensor for tensor, copy in zip(tensors, copies, strict=True) if not tensor.equal(copy)]
        calls.append(Call(kernel, grid, arguments, keywords, outputs))

    with mock.patch.object(triton.JITFunction, "run", recording_run):
        script_globals(name)["main"](*map(int, shape.split()))
    [call] = calls
    return call


def compile_binary(name, kernel_name, arguments, keywords):
    """Compile one binary into Triton's cache. Dtypes stand for the tensors among the arguments."""
    script_globals(name)[kernel_name].warmup(*arguments, grid=(1,), **keywords)


def start_compiling(name, calls, pool):
    """Have the pool compile each binary that a family's calls need, and return the pending result."""
    tasks = []
    for call in {call.specialisation(): call for call in calls}.values():
        arguments = [value.dtype if isinstance(value, torch.Tensor) else value for value in call.arguments]
        for config in all_configs(FAMILIES[name].space):
            tasks.append((name, call.kernel.__name__, arguments, call.keywords | config))
    return pool.starmap_async(compile_binary, tasks, chunksize=1)


def status_of(call, config, expected):
    """Launch a configuration once, and compare its outputs with the script's."""
    for output in call.outputs:
        output.zero_()
    try:
        call.launch(config)
    except triton.OutOfResources:
        return "out_of_resources"
    for output, wanted in zip(call.outputs, expected, strict=True):
        if not (output - wanted).abs().max() <= TOLERANCE * wanted.abs().max():
            return "wrong_result"
    return "ok"


def sweep_call(call, configs):
    """Return each configuration's status and its time, which is None if it failed."""
    expected = [output.clone() for output in call.outputs]
    statuses = [status_of(call, config, expected) for config in configs]
    contenders = [index for index, status in enumerate(statuses) if status == "ok"]
    times_us = defaultdict(list)
    for _ in range(ROUNDS):
        random.shuffle(contenders)
        for index in contenders:
            launch = partial(call.launch, configs[index])
            times_us[index] += cold_times_us(launch, lambda: None, LAUNCHES_PER_ROUND)
        best_us = min(min(times_us[index]) for index in contenders)
        contenders = [index for index in contenders if min(times_us[index]) < CONTENDER_RATIO * best_us]
    medians_us = {index: round(statistics.median(times), 2) for index, times in times_us.items()}
    return [(status, medians_us.get(index)) for index, status in enumerate(statuses)]


def write_table(name, calls, path):
    """Sweep a family's calls, which are given by their script's arguments, into one CSV file."""
    space = FAMILIES[name].space
    configs = all_configs(space)
    with path.open("w", newline="") as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(["_arguments", *space, "status", "time_us"])
        for shape, call in calls.items():
            for config, result in zip(configs, sweep_call(call, configs), strict=True):
                writer.writerow([shape, *config.values(), *result])


def main():
    parser = new_parser(__doc__)
    parser.add_argument("folder", type=Path, help="for the tables")
    parser.add_argument("names", nargs="*", default=list(HELD_OUT), help="of the families")
    options = parser.parse_args()
    options.folder.mkdir(parents=True, exist_ok=True)
    compilers = max(1, len(os.sched_getaffinity(0)) - 1)
    with multiprocessing.get_context("fork").Pool(compilers) as pool:  # It must fork before CUDA starts.
        calls = {}
        pending = {}
        for name in options.names:
            calls[name] = {shape: record_call(name, shape) for shape in FAMILIES[name].swept_shapes()}
            pending[name] = start_compiling(name, calls[name].values(), pool)
        for name in options.names:
            pending[name].get()
            write_table(name, calls[name], options.folder / f"{name}.csv")
            print(f"{name}: {len(calls[name])} shapes on {torch.cuda.get_device_name()}", flush=True)
