"""Times `tuner run` against `triton.autotune` and Helion's tuner, each from a cold cache.

Needs a GPU, and `helion`. The script has one kernel under `triton.autotune`. The table's rows are that
tuner's list, and the other two get every combination of the values in its columns. Each time is that of a
whole process. The winners are then timed again, in turn.
"""

import json
import subprocess
import tempfile
import time
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

from benchmarks import SCRIPTS
from benchmarks.command_line import new_parser
from benchmarks.configs import read_table, space_of, times_in_turn_us
from benchmarks.processes import python_command, space_flags, tuner_command, with_compile_cache
from collectors.capture.find_script import find_script
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu

HELION_CACHE_VARIABLES = ("HELION_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
"""They say where Helion keeps its earlier winners, and its generated code."""


@dataclass
class TimedSearch:
    wall_s: float
    winner: dict | None


def run_cold(command, standard_input="", timeout_s=None):
    """Return a command's seconds, and the JSON in its last line. That is None if it fails or times out."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.monotonic()
        try:
            done = subprocess.run(
                command,
                cwd=folder,
                env=with_compile_cache(folder) | dict.fromkeys(HELION_CACHE_VARIABLES, folder),
                input=standard_input,
                capture_output=True,
                text=True,
                timeout=timeout_s,
            )
        except subprocess.TimeoutExpired:
            return timeout_s, None
        wall_s = time.monotonic() - began
    if done.returncode:
        print(f"failed after {wall_s:.0f} s: {done.stderr[-1500:]}")
        return wall_s, None
    return wall_s, json.loads(done.stdout.splitlines()[-1])


def search_with_tuner(name, script, flags):
    wall_s, result = run_cold(tuner_command("run", "--budget=50", "--json", script, *flags))
    kernel = result["kernels"][0]
    winner = kernel["best"]["config"]
    print(name, wall_s, winner, result["gpu"], kernel["measurements"], "measured", flush=True)
    return TimedSearch(wall_s, winner)


def search_with_peer(peer, script, configs, timeout_s):
    command = python_command(SCRIPTS / "peer_tuner.py", peer, script)
    wall_s, winner = run_cold(command, json.dumps(configs), timeout_s)
    print(peer, wall_s, winner, flush=True)
    return TimedSearch(wall_s, winner)


def time_winners_us(script, configs):
    with WorkerPool() as workers:
        gpu = load_gpu(workers.machine().gpu_name)
        launch = workers.capture(find_script(script), gpu, on_gpu=False).launches[0]
        with closing(LocalGpu(GpuWorker(workers.fork_server), launch, None)) as device:
            return times_in_turn_us(device, configs)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("script", type=Path)
    parser.add_argument("table", type=Path, help="a CSV file of its times")
    parser.add_argument("--peers", default="autotune,helion")
    parser.add_argument("--helion-limit", type=float, metavar="SECONDS")
    options = parser.parse_args()
    script = options.script.resolve()
    configs = [config for config, _ in read_table(options.table)]
    # After this, none of them pays for a cold disk.
    run_cold(python_command("-c", "import torch, triton, tuner.tuning.run; print(0)"))

    searches = {}
    for name, flags in (("tuner", space_flags(space_of(configs))), ("tuner, inferred space", [])):
        searches[name] = search_with_tuner(name, script, flags)
    for peer in filter(None, options.peers.split(",")):
        timeout_s = options.helion_limit if peer == "helion" else None
        searches[peer] = search_with_peer(peer, script, configs, timeout_s)

    finished = {name: search for name, search in searches.items() if search.winner}
    times_us = time_winners_us(script, [search.winner for search in finished.values()])
    for (name, search), time_us in zip(finished.items(), times_us, strict=True):
        print(
            f"{name:22} {search.wall_s:6.1f} s, {search.wall_s / searches['tuner'].wall_s:5.1f} times ours;",
            f"its winner takes {time_us:.1f} us",
        )
