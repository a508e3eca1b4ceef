"""Time `tuner run` against `triton.autotune` and Helion's tuner on the local GPU, each from a cold cache.

Usage: python benchmarks/wall_time.py SCRIPT TABLE.csv [--peers autotune,helion]

The script has one kernel under `triton.autotune`. The table's rows are that tuner's list; the other two get
every combination of the values in its columns. Each time is of a whole process. The winners are
re-timed in turn.
"""

import argparse
import csv
import json
import os
import runpy
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

OPTIONS = ("num_warps", "num_stages")


def read_configs(table):
    rows = csv.DictReader(table.read_text().splitlines())
    return [{name: int(row[name]) for name in list(row)[: list(row).index("status")]} for row in rows]


def values_of(configs):
    return {name: sorted({config[name] for config in configs}) for name in configs[0]}


def as_autotune(script, configs):
    import triton

    listed = [
        triton.Config(
            {name: config[name] for name in config if name not in OPTIONS},
            **{name: config[name] for name in OPTIONS},
        )
        for config in configs
    ]
    original, made = triton.autotune, []
    triton.autotune = lambda configs, **rest: (
        lambda kernel: made.append(original(listed, **rest)(kernel)) or made[0]
    )
    runpy.run_path(script, run_name="__main__")
    return {name: made[0].best_config.all_kwargs()[name] for name in configs[0]}


def as_helion(script, configs):
    """Its default algorithm and effort. The kernel's last tensor is taken for its output."""
    import torch
    import triton
    from helion.autotuner import EnumFragment, PowerOfTwoFragment, autotune

    winner = {}

    def tune(autotuner, *arguments, grid, warmup, **keywords):
        def with_config(config):
            def launch(*given):
                autotuner.fn[grid](*given, **keywords, **{name: config[name] for name in configs[0]})
                return [value for value in given if torch.is_tensor(value)][-1]

            return launch

        own = autotuner.configs[0].all_kwargs()
        fragments = {
            name: EnumFragment((own[name], *(value for value in values if value != own[name])))
            if name == "num_stages"
            else PowerOfTwoFragment(values[0], values[-1], own[name])
            for name, values in values_of(configs).items()
        }
        winner.update(
            autotune(
                fragments, with_config, arguments, algorithm="LFBOPatternSearch", autotune_ignore_errors=True
            )
        )
        with_config(winner)(*arguments)

    triton.runtime.Autotuner.run = tune
    runpy.run_path(script, run_name="__main__")
    return {name: winner[name] for name in configs[0]}


def timed(*command, patience_s=None):
    """Return the seconds that it took, and the JSON in its last line."""
    with tempfile.TemporaryDirectory() as folder:
        start, environment = time.monotonic(), os.environ | {"TRITON_CACHE_DIR": folder}
        options = {"cwd": folder, "capture_output": True, "text": True, "env": environment}
        try:
            done = subprocess.run([sys.executable, *command], timeout=patience_s, **options)
        except subprocess.TimeoutExpired:
            return patience_s, None
        wall_s = time.monotonic() - start
    if done.returncode:
        print(f"failed after {wall_s:.0f} s: {done.stderr[-1500:]}")
    return wall_s, None if done.returncode else json.loads(done.stdout.splitlines()[-1])


def retime(script, configs):
    from collectors.capture.find_script import find_script
    from collectors.devices.gpu import GpuWorker, LocalGpu
    from collectors.process.worker_pool import WorkerPool
    from hardware_specs import load_gpu

    with WorkerPool() as workers:
        gpu = load_gpu(workers.machine().gpu_name)
        launch = workers.capture(find_script(script), gpu, on_gpu=False).launches[0]
        with closing(LocalGpu(GpuWorker(workers.fork_server), launch, None)) as device:
            return [
                statistics.median(result.time_us for result in rounds) for rounds in device.compare(configs)
            ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("script", type=os.path.abspath)
    parser.add_argument("table", type=lambda text: Path(text).resolve())
    parser.add_argument("--peers", default="autotune,helion")
    parser.add_argument("--helion-limit", type=float, metavar="SECONDS")
    parser.add_argument("--be", help=argparse.SUPPRESS)
    options = parser.parse_args()
    configs, sys.argv = read_configs(options.table), sys.argv[:1]
    if options.be:
        return print(
            json.dumps({"autotune": as_autotune, "helion": as_helion}[options.be](options.script, configs))
        )
    flags = [f"--space={name}={','.join(map(str, values))}" for name, values in values_of(configs).items()]
    results = {}
    timed("-c", "import torch, triton, tuner.tuning.run; print(0)")  # None pays for a cold disk.
    for name, own in (("tuner", flags), ("tuner, inferred space", [])):
        wall_s, document = timed("-m", "tuner", "run", "--budget=50", "--json", options.script, *own)
        results[name] = wall_s, document["kernels"][0]["best"]["config"]
        print(
            name,
            *results[name],
            document["gpu"],
            document["kernels"][0]["measurements"],
            "measured",
            flush=True,
        )
    for name in filter(None, options.peers.split(",")):
        patience_s = options.helion_limit if name == "helion" else None
        results[name] = timed(
            os.path.abspath(__file__), options.script, options.table, "--be", name, patience_s=patience_s
        )
        print(name, *results[name], flush=True)
    results = {name: result for name, result in results.items() if result[1]}
    times_us = retime(options.script, [config for _, config in results.values()])
    for (name, (wall_s, _)), time_us in zip(results.items(), times_us, strict=True):
        print(
            f"{name:22} {wall_s:6.1f} s, {wall_s / results['tuner'][0]:5.1f} times ours;",
            f"its winner takes {time_us:.1f} us",
        )


if __name__ == "__main__":
    main()
