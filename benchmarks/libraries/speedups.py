"""Tunes library kernels and training steps, then times them again, served and not.

Needs a GPU, liger-kernel, fla-core and flag_gems. The second timings are taken in fresh processes. The case
`faults` tunes a space that holds a configuration which faults on the GPU.
"""

import json
import statistics
import subprocess
import time
from collections import Counter
from pathlib import Path

import numpy as np

from benchmarks import SCRIPTS
from benchmarks.command_line import new_parser
from benchmarks.processes import new_folder, python_command, results_folder, tuner_command, tuner_json
from collectors.capture.find_script import find_script
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu

OPERATIONS = {
    "liger": "liger rms_norm layer_norm swiglu softmax rope cross_entropy",
    "fla": "fla chunk_retention rotary",
    "gems": "gems bmm mv softmax argmax",
    "faults": "fla chunk_retention",
}
"""For each case, the arguments of `operations.py`."""
STEPS = {"liger-step": "liger", "compiled-step": "compiled"}
"""For each case, the first argument of `training_step.py`."""
FAULTING_FLAGS = "--kernel chunk_fwd_kernel_o --space BK=64,128 --space BV=16 --space num_warps=2,4,8"
FAULTING_CONFIG = {"BK": 128, "BV": 16, "num_warps": 4}
BATCH = 16
TIMED_STEPS = 40


def last_json_line(command, folder):
    return json.loads(subprocess.check_output(command, cwd=folder, text=True).splitlines()[-1])


def tune(script, arguments, flags, folder):
    """Tune a script, and return the results of the launches that have a best configuration."""
    began = time.monotonic()
    result = tuner_json("run", script, *flags, "--", *arguments, cwd=folder)
    (folder / "run.json").write_text(json.dumps(result))
    statuses = Counter(trial["status"] for kernel in result["kernels"] for trial in kernel["trials"])
    print(f"{len(result['kernels'])} launches tuned in {time.monotonic() - began:.0f} s; {dict(statuses)}")
    return [kernel for kernel in result["kernels"] if kernel["best"]]


def forecast_error(launch):
    timed = [trial for trial in launch["trials"] if trial["time_us"] and trial["forecast_us"]]
    errors = [abs(trial["forecast_us"] / trial["time_us"] - 1) for trial in timed]
    return statistics.mean(errors) if errors else np.nan


def describe(launches):
    """Return a line on the forecasts and the gain of one kernel's launches, as tuning measured them."""
    baseline_us = sum(launch["calls"] * launch["baseline"]["time_us"] for launch in launches)
    best_us = sum(launch["calls"] * launch["best"]["time_us"] for launch in launches)
    error = statistics.mean(map(forecast_error, launches))
    return f"{launches[0]['name'][:60]:60} forecast off by {error:4.0%}; tuned {baseline_us / best_us:.2f}x"


def compare_outputs(plain_file, served_file):
    """Print the largest relative difference between two runs' tensors, and delete their files."""
    errors = []
    for plain, served in zip(np.load(plain_file).values(), np.load(served_file).values(), strict=True):
        errors.append(np.linalg.norm(served - plain) / (np.linalg.norm(plain) or 1))
    print(f"the {len(errors)} outputs and gradients differ by at most {np.max(errors):.1e}")
    plain_file.unlink()
    served_file.unlink()


def run_operations(case, flags, folder):
    arguments = OPERATIONS[case].split()
    if case == "faults":
        flags = [*flags, *FAULTING_FLAGS.split()]
    launches = tune(SCRIPTS / "operations.py", arguments, flags, folder)
    profiled = SCRIPTS / "profiled.py"
    plain_us = last_json_line(python_command(profiled, "plain.npz", *arguments), folder)
    served_us = last_json_line(tuner_command("exec", profiled, "--", "served.npz", *arguments), folder)
    for name in dict.fromkeys(launch["name"] for launch in launches):
        as_tuned = describe([launch for launch in launches if launch["name"] == name])
        gain = plain_us[name] / served_us[name]
        print(f"{as_tuned}; again {plain_us[name]:.1f} -> {served_us[name]:.1f} us, {gain:.2f}x")
    compare_outputs(folder / "plain.npz", folder / "served.npz")


def run_training_step(case, flags, folder):
    script = SCRIPTS / "training_step.py"
    for launch in tune(script, [STEPS[case], BATCH, 1], flags, folder):
        print(describe([launch]))
    arguments = (STEPS[case], BATCH, TIMED_STEPS)
    for _ in range(2):
        print("own   ", last_json_line(python_command(script, *arguments), folder))
        print("served", last_json_line(tuner_command("exec", script, "--", *arguments), folder))


def force_the_fault():
    """Measure the faulting configuration. The search passes over it, since it is forecast to be slow."""
    script = find_script(SCRIPTS / "operations.py", ("fla", "chunk_simple_gla"))
    with WorkerPool() as workers:
        capture = workers.capture(script, load_gpu("H100"), on_gpu=False, kernel="chunk_fwd_kernel_o")
        device = LocalGpu(GpuWorker(workers.fork_server), capture.launches[0], None)
        for config in (FAULTING_CONFIG, {}):
            measurement = device.measure(config)
            print(config or "then the library's own", measurement.status, measurement.detail)


def main():
    all_cases = [*OPERATIONS, *STEPS]
    parser = new_parser(__doc__)
    parser.add_argument("cases", nargs="*", default=all_cases, help=f"any of {', '.join(all_cases)}")
    parser.add_argument("--budget", default="25")
    parser.add_argument("--keep", type=Path, help="a folder for each case's results")
    options = parser.parse_args()
    with results_folder(options.keep) as results:
        for case in options.cases:
            print(f"== {case}")
            run_case = run_training_step if case in STEPS else run_operations
            run_case(case, ["--budget", options.budget], new_folder(results, case))
    if "faults" in options.cases:
        force_the_fault()
