"""Tune scripts on the local GPU from a cold cache, and re-time each winner against a table's best row.

Usage: python benchmarks/winners.py INDEX.json SCRIPT=SHAPE... [--out RESULTS.json]

INDEX.json lists cases with a `script`, `args`, `gpu` and `table`. SHAPE is the script's default one, as in
`matmul=4096x4096x4096`, and picks the table; the script itself gets no arguments.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from collectors.capture.find_script import find_script
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.devices.replay import Replay
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.formatting import format_config


def tune(script, folder):
    command = [sys.executable, "-m", "tuner", "run", "--budget", "50", "--json", str(script)]
    start = time.monotonic()
    done = subprocess.run(
        command, cwd=folder, capture_output=True, text=True, env=os.environ | {"TRITON_CACHE_DIR": folder}
    )
    if done.returncode:
        sys.exit(done.stderr[-2000:])
    return json.loads(done.stdout)["kernels"][0], time.monotonic() - start


def retime(workers, gpu, script, table, winner):
    """Return the times of the winner and of the table's best, taken in turn."""
    capture = workers.capture(find_script(script), gpu, on_gpu=False)
    launch = capture.launches[0]
    replay = Replay(table, launch)
    best = min(replay.configs, key=lambda config: replay.measure(config).time_us or float("inf"))
    workload = capture.compiler.analyse(launch, [{}])[0].workload
    with closing(LocalGpu(GpuWorker(workers.fork_server), launch, workload)) as device:
        capture.compiler.build(launch, [winner, best])
        return [
            statistics.median(result.time_us for result in rounds)
            for rounds in device.compare([winner, best])
        ]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("index", type=Path)
    parser.add_argument("cases", nargs="+")
    parser.add_argument("--out", type=Path)
    options = parser.parse_args()
    root, results = options.index.resolve().parent, []
    with WorkerPool() as workers:
        gpu = load_gpu(workers.machine().gpu_name)
        index = {
            f"{Path(case['script']).stem}={'x'.join(case['args'])}": case
            for case in json.loads(options.index.read_text())
            if case["gpu"] == gpu.name
        }
        for name in options.cases:
            script, table = root / index[name]["script"], root / index[name]["table"]
            with tempfile.TemporaryDirectory() as folder:
                kernel, wall_s = tune(script, folder)
            ours_us, theirs_us = retime(workers, gpu, script, table, kernel["best"]["config"])
            workers.release()
            results.append(kernel)
            baseline, best = kernel["baseline"], kernel["best"]
            print(
                f"{gpu.name} {name}: {baseline['time_us']:.1f} to {best['time_us']:.1f} us,",
                f"{kernel['measurements']} measurements, {wall_s:.0f} s;",
                f"re-timed {ours_us:.1f} us, table's best {theirs_us:.1f} ({ours_us / theirs_us - 1:+.1%});",
                format_config(best["config"]),
                flush=True,
            )
            if options.out:
                options.out.write_text(json.dumps(results))


if __name__ == "__main__":
    main()
