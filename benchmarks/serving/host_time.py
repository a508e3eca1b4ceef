"""Measures the host time that serving adds to each kind of launch, and to a program's start.

With a GPU, the launches are real. With none, the driver is a fake that launches nothing, and CuPy, whose
arrays need a GPU, is left out. Each launch is timed in turn with the libraries' own methods and when served,
without and with the counters of `--stats`. A time is the least over many short rounds.
"""

import importlib.util
import subprocess
import tempfile
import time
import timeit
from importlib import import_module
from pathlib import Path

import torch
import triton

from benchmarks.command_line import new_parser
from benchmarks.processes import python_command, tuner_command
from benchmarks.serving.launches import cupy_cases, inductor_cases, triton_cases
from collectors.fake_gpu import fake_cuda
from collectors.fake_gpu.fake_driver import FakeDriver
from collectors.runtime import triton_api
from hardware_specs import load_gpu
from tuner.serving.apply import serve
from tuner.serving.counters import CounterFile, read_stats
from tuner.store.winners import as_json
from tuner.winners.tuned import Tuned

LAUNCHES_IN_A_ROUND = 50


def use_fake_gpu():
    """Install a driver that compiles for an H100 and launches nothing, and have Inductor go through it."""
    from torch._dynamo.device_interface import CpuInterface
    from torch._inductor import config
    from torch._inductor.runtime import triton_helpers
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    gpu = load_gpu("H100")
    fake_cuda.answer_device_queries(gpu)
    triton_api.set_driver(FakeDriver(gpu))
    config.use_static_triton_launcher = False
    triton_helpers.set_driver_to_gpu = lambda: None
    CachingAutotuner.get_device_interface = lambda _: CpuInterface
    CpuInterface.exchange_device = CpuInterface.maybe_exchange_device = lambda index: index
    return gpu


def current_run_methods():
    from torch._inductor.runtime.triton_heuristics import CachingAutotuner

    return {kind: kind.run for kind in (triton.JITFunction, triton.runtime.Autotuner, CachingAutotuner)}


def round_us(launch, run_methods, synchronize):
    for kind, run in run_methods.items():
        kind.run = run
    synchronize()  # A full queue of launches would make the host wait for the GPU.
    return 1e6 * timeit.timeit(launch, number=LAUNCHES_IN_A_ROUND) / LAUNCHES_IN_A_ROUND


def report_launches(cases, tuned, rounds, synchronize, folder):
    own_methods = current_run_methods()
    plain_launches = [case.make_launch() for case in cases]
    print(f"{'launch':50} alone, us   added  {'added when counted':>18}")
    for case, plain in zip(cases, plain_launches, strict=True):
        columns = []
        for counters in (None, CounterFile(folder)):
            serve(tuned, "script", counters, importer=import_module)
            serving_methods = current_run_methods()
            served = case.make_launch()
            plain_us = []
            served_us = []
            for _ in range(rounds):
                plain_us.append(round_us(plain, own_methods, synchronize))
                served_us.append(round_us(served, serving_methods, synchronize))
            columns.append(min(served_us) - min(plain_us))
        print(f"{case.title:50} {min(plain_us):9.1f} {columns[0]:+7.1f}  {columns[1]:+18.1f}", flush=True)
    served_kernels = {stats.kernel for stats in read_stats(folder) if stats.calls and stats.config}
    for case in cases:
        if "a winner" in case.title or "a rule" in case.title:
            assert case.tuned.results[0].kernel in served_kernels, f"{case.title}: nothing was served"


def report_start(tuned, starts, folder):
    """Print what `tuner exec` adds to a script that only imports torch and Triton."""
    script = folder / "imports.py"
    script.write_text(
        "import time, torch\nbegan = time.monotonic()\nimport triton\nprint(time.monotonic() - began)"
    )
    empty = folder / "empty.py"
    empty.write_text("")
    results = folder / "winners.json"
    results.write_text(as_json(tuned.winners))

    def least_s(command_for):
        wall_s = []
        import_s = []
        for _ in range(starts):
            began = time.monotonic()
            subprocess.run(command_for(empty), check=True)
            wall_s.append(time.monotonic() - began)
            import_s.append(float(subprocess.check_output(command_for(script))))
        return min(wall_s), min(import_s)

    plain_wall_s, plain_import_s = least_s(python_command)
    wall_s, import_s = least_s(lambda path: tuner_command("exec", "--from", results, path))
    print(f"`tuner exec` adds {wall_s - plain_wall_s:.2f} s before the program starts,", end=" ")
    print(f"and {import_s - plain_import_s:.2f} s to its import of Triton")


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--rounds", type=int, default=100)
    parser.add_argument("--starts", type=int, default=3, help="how often to time a start, or 0")
    options = parser.parse_args()
    has_gpu = torch.cuda.is_available()
    gpu = load_gpu(torch.cuda.get_device_name()) if has_gpu else use_fake_gpu()
    device = "cuda" if has_gpu else "cpu"
    cases = triton_cases(gpu, device) + inductor_cases(gpu, device)
    if has_gpu and importlib.util.find_spec("cupy"):
        import_module("cupy")
        cases += cupy_cases(gpu)
    tuned = Tuned(
        winners=tuple(winner for case in cases for winner in case.tuned.winners),
        rules=tuple(rule for case in cases for rule in case.tuned.rules),
    )
    synchronize = torch.cuda.synchronize if has_gpu else lambda: None
    with tempfile.TemporaryDirectory() as folder:
        report_launches(cases, tuned, options.rounds, synchronize, Path(folder))
        if options.starts:
            report_start(tuned, options.starts, Path(folder))
