"""Times every version of every case on this machine's GPU, by the `cold` method.

Forked processes first run each script once, which fills the compile cache and finds the scripts that fail.
This process then times the versions of one case together, in shuffled rounds.
"""

import json
import multiprocessing
import random
import runpy
import statistics
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from functools import partial
from unittest.mock import patch

import torch
import triton

from collectors.compile.parallel import usable_cores
from collectors.io.atomic_write import write_atomically
from collectors.measure import timing
from collectors.runtime.arguments import storage_bytes, tensors_in

MAX_PROCESSES = 12
ROUNDS = 7
SCRIPT_LIMIT_S = 120


@dataclass
class ScriptLaunch:
    """A script's last launch, which can be repeated."""

    repeat: partial
    inputs: list
    """For each storage that the launch may change, its bytes and a copy of those from before the launch."""
    passes_own_check: bool = True

    def restore(self):
        for present, before in self.inputs:
            present.copy_(before)


def run_script(version):
    """Run a version as a script, and return its last launch. That is an autotuner's choice, if it has one."""
    launches = []
    real_run = triton.JITFunction.run

    def recording_run(kernel, *args, **kwargs):
        storages = map(storage_bytes, tensors_in(*args, *kwargs.values()))
        inputs = [(storage, storage.clone()) for storage in storages]
        launches[:] = [ScriptLaunch(partial(real_run, kernel, *args, **kwargs), inputs)]
        return real_run(kernel, *args, **kwargs)

    torch.manual_seed(0)
    with (
        patch.object(triton.JITFunction, "run", recording_run),
        patch.object(sys, "argv", [str(version.path)]),
    ):
        try:
            runpy.run_path(str(version.path), run_name="__main__")
        except AssertionError:
            if not launches:
                raise
            launches[0].passes_own_check = False
    torch.cuda.synchronize()
    [launch] = launches
    launch.inputs = [(present, before) for present, before in launch.inputs if not present.equal(before)]
    return launch


def try_script(version):
    run_script(version)


def errors_of(versions, processes):
    """Run the scripts in forked processes. Return the error of each version that fails."""
    with ProcessPoolExecutor(processes, multiprocessing.get_context("fork")) as pool:
        futures = {version: pool.submit(try_script, version) for version in versions}
        errors = {version: future.exception(SCRIPT_LIMIT_S) for version, future in futures.items()}
    return {version: repr(error) for version, error in errors.items() if error}


def compile_all(versions):
    """Fill the compile cache, and return the versions' errors. This process must not have opened the GPU."""
    errors = {}
    for suspect in errors_of(versions, min(MAX_PROCESSES, usable_cores())):
        errors |= errors_of([suspect], processes=1)  # A fault also fails the later scripts of its process.
    return errors


def time_case(versions):
    """Return the record of each version of one case, by its name."""
    launches = {version: run_script(version) for version in versions}
    counts = {}
    for version, launch in launches.items():
        rough_us = min(timing.cold_times_us(launch.repeat, launch.restore, 2))
        counts[version] = timing.THOROUGH.launches(rough_us)
    rounds_us = {version: [] for version in versions}
    for round_number in range(ROUNDS):
        for version in random.Random(round_number).sample(versions, len(versions)):
            launch = launches[version]
            times_us = timing.cold_times_us(launch.repeat, launch.restore, counts[version])
            rounds_us[version].append(round(statistics.median(times_us), 3))
    return {
        version.name: {
            "digest": version.digest,
            "time_us": statistics.median(rounds_us[version]),
            "rounds_us": rounds_us[version],
            "passes_own_check": launches[version].passes_own_check,
        }
        for version in versions
    }


def measure(cases, path):
    """Time the cases, and write the file after each, so that a failure loses only the later ones."""
    errors = compile_all([version for versions in cases for version in versions])
    records = {version.name: {"digest": version.digest, "error": error} for version, error in errors.items()}
    for version, error in errors.items():
        print(f"{version.name} fails: {error}", flush=True)
    document = {
        "device": torch.cuda.get_device_name(),
        "triton": triton.__version__,
        "torch": str(torch.__version__),
        "method": "cold",
        "versions": records,
    }
    for versions in cases:
        timed = time_case([version for version in versions if version not in errors])
        records.update(timed)
        write_atomically(path, f"{json.dumps(document, indent=1)}\n".encode())
        for name, record in timed.items():
            print(f"{name:56}{record['time_us']:10.1f} us", flush=True)
