"""Measures what a rule from `tuner run --range` loses at sizes that it never measured.

Needs a GPU. Each corpus family is tuned over its ranges with 90 measurements. At random sizes within them,
its whole space is then timed. Three rivals are compared with the best of that: the configuration that
`tuner pick` names, the winner of the nearest tuned shape, and the script's own configuration.
"""

import contextlib
import json
import math
from pathlib import Path
from statistics import geometric_mean, median_high

from benchmarks.command_line import new_parser
from benchmarks.configs import all_configs, times_in_turn_us
from benchmarks.processes import new_folder, results_folder, space_flags, tuner_json
from benchmarks.rules.families import Family
from collectors.capture.find_script import find_script
from collectors.dataset.families import CORPUS
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.records.outcomes import Status
from collectors.records.sizes import doublings_between
from collectors.worker_pool import WorkerPool
from hardware_specs import load_gpu

BUDGET = 90
SHAPES = 12
RETIMED = 3
"""This many of a sweep's fastest configurations are timed again beside the rivals."""
RIVAL_NAMES = ("the rule", "the nearest shape", "the script")


CASES = {
    "layer_norm": Family(
        script=CORPUS / "layer_norm.py",
        arguments="2048 {WIDTH}",
        ranges={"WIDTH": (128, 32768)},
        space={
            "TILE": [2**power for power in range(7, 15)],
            "num_warps": [1, 2, 4, 8, 16],
            "num_stages": [3],
        },
    ),
    "causal_attention": Family(
        script=CORPUS / "causal_attention.py",
        arguments="1 2 {LENGTH}",
        ranges={"LENGTH": (64, 8192)},
        space={"ROWS": [16, 32, 64, 128], "STEP": [32, 64, 128], "num_warps": [4, 8], "num_stages": [2, 3]},
    ),
    "column_sum": Family(
        script=CORPUS / "column_sum.py",
        arguments="{ROWS} {COLUMNS}",
        ranges={"ROWS": (128, 16384), "COLUMNS": (128, 16384)},
        space={
            "XBLOCK": [4, 16, 32, 128],
            "RBLOCK": [16, 64, 128, 256],
            "num_warps": [2, 8, 16],
            "num_stages": [3],
        },
    ),
}


def tune(script, case, folder):
    """Tune a case over its ranges, and return the result at each shape that was tuned."""
    flags = [f"--range={text}" for text in case.range_texts]
    flags += space_flags(case.space)
    result = tuner_json("run", script, "--budget", BUDGET, *flags, "--", *case.arguments.split(), cwd=folder)
    (folder / "run.json").write_text(json.dumps(result))
    return result["kernels"]


def pick_all(script, shapes, folder, gpu):
    """Return what would be served at each shape. One script runs them all, so that one command does."""
    calls = [f"runpy.run_path({str(script)!r})['main']({', '.join(shape)})" for shape in shapes]
    (folder / "shapes.py").write_text("\n".join(["import runpy", *calls]))
    return tuner_json("pick", "shapes.py", "--gpu", gpu.name, cwd=folder)["kernels"]


def slowdowns(rivals, configs, launch, compiler, gpu_worker):
    """Sweep `configs`, and return each rival's time over the best time."""
    builds = compiler.build(launch, [*configs, *rivals])
    built = [config for config, build in zip(configs, builds, strict=False) if build.status == Status.OK]
    [analysis] = compiler.analyse(launch, [{}])
    device = LocalGpu(gpu_worker, launch, analysis.workload)

    def rough_time_us(config):
        [measurement] = device.survey(config, ["cold"], brief=True)
        return measurement.time_us or math.inf

    fastest = sorted(built, key=rough_time_us)[:RETIMED]
    assert device.confirm(rivals[0]).status == Status.OK, "the pick is wrong"
    times_us = times_in_turn_us(device, [*rivals, *fastest], median_high)
    device.release()
    return [time_us / min(times_us) for time_us in times_us[: len(rivals)]]


def score(name, seed, folder, workers, gpu_worker, gpu):
    case = CASES[name]
    script = case.script
    tuned = tune(script, case, folder)
    shapes = [tuple(shape.split()) for shape in case.random_shapes(seed, SHAPES)]
    capture = workers.capture_all([find_script(script, shape) for shape in shapes], gpu, on_gpu=False)
    rows = []
    for launch, pick in zip(capture.launches, pick_all(script, shapes, folder, gpu), strict=True):
        nearest = min(tuned, key=lambda kernel: doublings_between(kernel["sizes"], launch.sizes))
        rivals = [pick["config"], nearest["best"]["config"], {}]
        ratios = slowdowns(rivals, all_configs(case.space), launch, capture.compiler, gpu_worker)
        rows.append(ratios)
        cells = [f"{ratio - 1:6.1%}" for ratio in ratios]
        print(*launch.script.arguments, pick["source"], *cells, flush=True)
    workers.release()
    measurements = sum(kernel["measurements"] for kernel in tuned)
    print(f"{name}: {len(tuned)} shapes tuned, with {measurements} measurements")
    for column, rival in enumerate(RIVAL_NAMES):
        ratios = [row[column] for row in rows]
        print(f"  {rival} loses {geometric_mean(ratios) - 1:.1%}, and at worst {max(ratios) - 1:.1%}")


def main():
    parser = new_parser(__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES), help="of the families")
    parser.add_argument("--seed", type=int, default=2, help="of the sizes. 0 and 1 steered the rules.")
    parser.add_argument("--keep", type=Path, help="a folder for each family's store and JSON")
    options = parser.parse_args()
    with WorkerPool() as workers, results_folder(options.keep) as results:
        gpu = load_gpu(workers.machine().gpu_name)
        for name in options.names:
            with contextlib.closing(GpuWorker(workers.fork_server)) as gpu_worker:
                score(name, options.seed, new_folder(results, name), workers, gpu_worker, gpu)
