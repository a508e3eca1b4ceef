"""Tunes library kernels and training steps, then measures them again in fresh processes, served and not.

Usage: python benchmarks/libraries/speedups.py [--budget 25] [--keep FOLDER] [CASE...]

Needs a GPU, liger-kernel, fla-core and flag_gems.
"""

import argparse
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path

import numpy as np

from collectors.capture.find_script import find_script
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu

HERE = Path(__file__).resolve().parent
OPERATIONS = {
    "liger": "liger rms_norm layer_norm swiglu softmax rope cross_entropy",
    "fla": "fla chunk_retention rotary",
    "gems": "gems bmm mv softmax argmax",
    "faults": "fla chunk_retention",
}
FAULTING = "--kernel chunk_fwd_kernel_o --space BK=64,128 --space BV=16 --space num_warps=2,4,8"
STEPS = {"liger-step": "liger", "compiled-step": "compiled"}
BATCH = 16
TUNER = ("-m", "tuner")


def python(folder, *arguments):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], cwd=folder, stdout=subprocess.PIPE, text=True
    )
    done.check_returncode()
    return json.loads(done.stdout if "--json" in arguments else done.stdout.splitlines()[-1])


def tune(folder, script, arguments, flags):
    began = time.monotonic()
    document = python(folder, *TUNER, "run", HERE / script, "--json", *flags, "--", *arguments)
    Path(folder, "run.json").write_text(json.dumps(document))
    trials = [trial for kernel in document["kernels"] for trial in kernel["trials"]]
    print(f"{len(document['kernels'])} launches tuned in {time.monotonic() - began:.0f} s;", end=" ")
    print(dict(Counter(trial["status"] for trial in trials)))
    return [kernel for kernel in document["kernels"] if kernel["best"]]


def forecast_error(kernel):
    timed = [trial for trial in kernel["trials"] if trial["time_us"] and trial["forecast_us"]]
    return statistics.mean([abs(trial["forecast_us"] / trial["time_us"] - 1) for trial in timed] or [np.nan])


def row(kernels):
    cold = [
        sum(kernel["calls"] * kernel[side]["time_us"] for kernel in kernels) for side in ("baseline", "best")
    ]
    error = statistics.mean(map(forecast_error, kernels))
    return f"{kernels[0]['name'][:60]:60} forecast off by {error:4.0%}; tuned {cold[0] / cold[1]:.2f}x"


def operations(folder, case, flags):
    arguments = OPERATIONS[case].split()
    kernels = tune(folder, "operations.py", arguments, flags + FAULTING.split() * (case == "faults"))
    own = python(folder, HERE / "profiled.py", "own.npz", *arguments)
    served = python(folder, *TUNER, "exec", HERE / "profiled.py", "--", "served.npz", *arguments)
    for name in dict.fromkeys(kernel["name"] for kernel in kernels):
        again = f"again {own[name]:.1f} -> {served[name]:.1f} us, {own[name] / served[name]:.2f}x"
        print(f"{row([kernel for kernel in kernels if kernel['name'] == name])}; {again}")
    paths = [Path(folder, f"{side}.npz") for side in ("own", "served")]
    pairs = zip(*(np.load(path).values() for path in paths), strict=True)
    errors = [np.linalg.norm(got - want) / (np.linalg.norm(want) or 1) for want, got in pairs]
    print(f"the {len(errors)} outputs and gradients differ by at most {np.max(errors):.1e}")
    for stale in paths:
        stale.unlink()


def force_the_fault():
    """The search passes over the faulting configuration, since it is forecast to be slow."""
    script, gpu = find_script(HERE / "operations.py", ("fla", "chunk_simple_gla")), load_gpu("H100")
    with WorkerPool() as workers:
        capture = workers.capture(script, gpu, on_gpu=False, kernel="chunk_fwd_kernel_o")
        device = LocalGpu(GpuWorker(workers.fork_server), capture.launches[0], None)
        for config in ({"BK": 128, "BV": 16, "num_warps": 4}, {}):
            outcome = device.measure(config)
            print(config or "then the library's own", outcome.status, outcome.detail)


def step(folder, case, flags):
    for kernel in tune(folder, "training_step.py", [STEPS[case], BATCH, 1], flags):
        print(row([kernel]))
    script, arguments = HERE / "training_step.py", (STEPS[case], BATCH, 40)
    for _ in range(2):
        print("own   ", python(folder, script, *arguments))
        print("served", python(folder, *TUNER, "exec", script, "--", *arguments))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", default=[*OPERATIONS, *STEPS])
    parser.add_argument("--budget", default="25")
    parser.add_argument("--keep", help="a folder for each case's results")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as temporary:
        for case in options.cases:
            (folder := Path(options.keep or temporary, case)).mkdir(parents=True)
            print(f"== {case}")
            (step if case in STEPS else operations)(folder, case, ["--budget", options.budget])
    if "faults" in options.cases:
        force_the_fault()


if __name__ == "__main__":
    main()
