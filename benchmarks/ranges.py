"""How much a rule from `tuner run --range` loses at sizes that it never measured.

Usage: python benchmarks/ranges.py [--seed 2] [--keep FOLDER] [FAMILY...]

Needs a GPU. Each family is tuned over its ranges with 90 measurements. At random sizes within them, its
whole space is then timed, and the configuration that `tuner pick` names is compared with the best. So are
the winner of the nearest tuned shape, and the script's own configuration.
"""

import argparse
import contextlib
import itertools
import json
import math
import random
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path
from statistics import geometric_mean

from collectors.capture.find_script import find_script
from collectors.dataset.families import CORPUS
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.process.worker_pool import WorkerPool
from collectors.records.outcomes import Status
from collectors.records.sizes import doublings_between
from hardware_specs import load_gpu

BUDGET, SHAPES, RETIMED = 90, 12, 3


@dataclass
class Case:
    arguments: str
    ranges: dict[str, tuple[int, int]]
    space: dict[str, list[int]]

    def random_shapes(self, seed):
        """Uniform in the logarithm."""
        draw = random.Random(seed).uniform
        for _ in range(SHAPES):
            sizes = {name: round(2 ** draw(*map(math.log2, ends))) for name, ends in self.ranges.items()}
            yield tuple(self.arguments.format(**sizes).split())


CASES = {
    "layer_norm": Case(
        "2048 {WIDTH}",
        {"WIDTH": (128, 32768)},
        {"TILE": [2**power for power in range(7, 15)], "num_warps": [1, 2, 4, 8, 16], "num_stages": [3]},
    ),
    "causal_attention": Case(
        "1 2 {LENGTH}",
        {"LENGTH": (64, 8192)},
        {"ROWS": [16, 32, 64, 128], "STEP": [32, 64, 128], "num_warps": [4, 8], "num_stages": [2, 3]},
    ),
    "column_sum": Case(
        "{ROWS} {COLUMNS}",
        {"ROWS": (128, 16384), "COLUMNS": (128, 16384)},
        {
            "XBLOCK": [4, 16, 32, 128],
            "RBLOCK": [16, 64, 128, 256],
            "num_warps": [2, 8, 16],
            "num_stages": [3],
        },
    ),
}


def command(folder, *words):
    return json.loads(subprocess.check_output([sys.executable, "-m", "tuner", *map(str, words)], cwd=folder))


def tune(script, case, folder):
    flags = [f"--range={name}={low}..{high}" for name, (low, high) in case.ranges.items()]
    flags += [f"--space={name}={','.join(map(str, values))}" for name, values in case.space.items()]
    result = command(
        folder, "run", script, "--json", "--budget", BUDGET, *flags, "--", *case.arguments.split()
    )
    (folder / "run.json").write_text(json.dumps(result))
    return result["kernels"]


def picks(script, shapes, folder, gpu):
    """One script runs them all, so that one command picks for all."""
    lines = (f"runpy.run_path({str(script)!r})['main']({', '.join(shape)})" for shape in shapes)
    (folder / "shapes.py").write_text("\n".join(["import runpy", *lines]))
    return command(folder, "pick", "shapes.py", "--json", "--gpu", gpu.name)["kernels"]


def ratios(rivals, configs, launch, compiler, gpu_worker):
    """Each rival's time over the best's, in rotating rounds with the sweep's fastest."""
    builds = compiler.build(launch, [*configs, *rivals])
    device = LocalGpu(gpu_worker, launch, compiler.analyse(launch, [{}])[0].workload)
    built = [config for config, build in zip(configs, builds, strict=False) if build.status == Status.OK]
    times_us = [device.survey(config, ["cold"], brief=True)[0].time_us or math.inf for config in built]
    fastest = [built[index] for index in sorted(range(len(built)), key=times_us.__getitem__)[:RETIMED]]
    assert all(device.confirm(config).status == Status.OK for config in rivals[:1]), "the pick is wrong"
    rounds = device.compare([*rivals, *fastest])
    device.release()
    medians_us = [sorted(one.time_us for one in turns)[len(turns) // 2] for turns in rounds]
    return [time_us / min(medians_us) for time_us in medians_us[: len(rivals)]]


def score(name, seed, folder, workers, gpu_worker, gpu):
    case, script, rows = CASES[name], CORPUS / f"{name}.py", []
    tuned, shapes = tune(script, case, folder), list(dict.fromkeys(case.random_shapes(seed)))
    capture = workers.capture_all([find_script(script, shape) for shape in shapes], gpu, on_gpu=False)
    configs = [dict(zip(case.space, row, strict=True)) for row in itertools.product(*case.space.values())]
    for launch, pick in zip(capture.launches, picks(script, shapes, folder, gpu), strict=True):
        nearest = min(tuned, key=lambda kernel: doublings_between(kernel["sizes"], launch.sizes))
        rivals = [pick["config"], nearest["best"]["config"], {}]
        rows.append(ratios(rivals, configs, launch, capture.compiler, gpu_worker))
        print(
            *launch.script.arguments, pick["source"], *(f"{ratio - 1:6.1%}" for ratio in rows[-1]), flush=True
        )
    workers.release()
    print(f"{name}: {len(tuned)} shapes tuned, with {sum(own['measurements'] for own in tuned)} measurements")
    for label, column in zip(
        ("the rule", "the nearest shape", "the script"), zip(*rows, strict=True), strict=True
    ):
        print(f"  {label} loses {geometric_mean(column) - 1:.1%}, and at worst {max(column) - 1:.1%}")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=list(CASES))
    parser.add_argument("--seed", type=int, default=2, help="of the sizes. 0 and 1 steered the rules.")
    parser.add_argument("--keep", type=Path, help="for each family's store and JSON")
    options = parser.parse_args()
    with WorkerPool() as workers, tempfile.TemporaryDirectory() as temporary:
        gpu = load_gpu(workers.machine().gpu_name)
        for name in options.names:
            (folder := (options.keep or Path(temporary)).resolve() / name).mkdir(parents=True)
            with contextlib.closing(GpuWorker(workers.fork_server)) as gpu_worker:
                score(name, options.seed, folder, workers, gpu_worker, gpu)


if __name__ == "__main__":
    main()
