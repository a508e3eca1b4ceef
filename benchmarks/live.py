"""What a user gets from `tuner run --budget 50`: its wall time, and its winner against a table's best.

Usage: python benchmarks/live.py [--bench INDEX.json] [--keep FOLDER] [NAME...]

Needs a GPU. Each script runs with cold caches and no `--space`. The cases are the corpus families in
`FAMILIES`, each at its best-swept shape, and the slowest shape of each script in INDEX.json, which lists a
`script`, `args`, `gpu` and `table`. The winner is timed again, in turn with the table's three fastest rows.
"""

import argparse
import csv
import json
import statistics
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path

from benchmarks.cold_run import cold_run
from collectors.capture.find_script import find_script
from collectors.dataset.families import CORPUS
from collectors.dataset.rows import read_rows
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.process.worker_pool import WorkerPool
from hardware_specs import load_gpu
from tuner.formatting import format_config

DATASET = Path(__file__).resolve().parents[1] / "datasets/corpus"
FAMILIES = """adam black_scholes cache_scatter causal_attention causal_conv1d conv2d cross_entropy cumsum
group_quantise histogram layer_norm max_pool moe_gemm nbody rms_norm rope router scatter_add selective_scan
swiglu""".split()  # noqa: SIM905
RIVALS = 3


@dataclass
class Case:
    script: Path
    arguments: list[str]
    rows: list[tuple[float, dict]]
    """Each working configuration, with its time."""


def bench_cases(index, gpu):
    cases = defaultdict(list)
    for entry in json.loads(index.read_text()):
        if entry["gpu"] == gpu:
            table = list(csv.DictReader((index.parent / entry["table"]).read_text().splitlines()))
            names = list(table[0])[: list(table[0]).index("status")]
            rows = [
                (float(row["time_us"]), {name: int(row[name]) for name in names})
                for row in table
                if row["status"] == "ok"
            ]
            script = (index.parent / entry["script"]).resolve()
            cases[script.stem].append(Case(script, entry["args"], rows))
    return {
        name: max(shapes, key=lambda case: min(row[0] for row in case.rows)) for name, shapes in cases.items()
    }


def corpus_case(family):
    """The H100's rows serve the H200 too, since the rivals are timed again."""
    by_shape = defaultdict(list)
    for row in read_rows(DATASET.glob(f"H100-{family}-*.parquet"), without=("workload", "facts", "options")):
        if row.method == "cold" and row.time_us:
            by_shape[row.shape].append((row.time_us, row.config))
    shape = max(by_shape, key=lambda shape: (len(by_shape[shape]), min(row[0] for row in by_shape[shape])))
    return Case(CORPUS / f"{family}.py", shape.split(), by_shape[shape])


def tune(case, folder):
    """Return the run's one kernel, and the seconds that the whole process took."""
    done, wall_s = cold_run(case.script, case.arguments, folder)
    done.check_returncode()
    return json.loads(done.stdout)["kernels"][0], wall_s


def loss(case, winner, workers, gpu_worker, gpu):
    """The share by which the winner is slower than the best of the rivals."""
    configs = [winner, *(config for _, config in sorted(case.rows, key=lambda row: row[0])[:RIVALS])]
    capture = workers.capture(find_script(case.script, tuple(case.arguments)), gpu, on_gpu=False)
    launch = capture.launches[0]
    device = LocalGpu(gpu_worker, launch, capture.compiler.analyse(launch, [{}])[0].workload)
    capture.compiler.build(launch, [{}, *configs])
    ours_us, *theirs_us = (
        statistics.median(one.time_us for one in turns) for turns in device.compare(configs)
    )
    device.release()
    workers.release()
    return ours_us / min(theirs_us) - 1


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--bench", type=Path)
    parser.add_argument("--keep", type=Path, help="for each run's log and JSON")
    options, walls_s, losses = parser.parse_args(), [], []
    with WorkerPool() as workers, tempfile.TemporaryDirectory() as temporary:
        gpu, gpu_worker = load_gpu(workers.machine().gpu_name), GpuWorker(workers.fork_server)
        cases = bench_cases(options.bench, gpu.name) if options.bench else {}
        for name in options.names or [*cases, *FAMILIES]:
            case = cases.get(name) or corpus_case(name)
            (folder := (options.keep or Path(temporary)).resolve() / name).mkdir(parents=True)
            kernel, wall_s = tune(case, folder)
            baseline, best = kernel["baseline"], kernel["best"]
            walls_s.append(wall_s)
            losses.append(loss(case, best["config"], workers, gpu_worker, gpu))
            print(
                f"{name:17}{wall_s:5.1f} s {kernel['measurements']:3} measured",
                f"{baseline['time_us']:7.1f} to {best['time_us']:7.1f} us",
                f"{losses[-1]:+6.1%} on the best of {len(case.rows):4} rows  {format_config(best['config'])}",
                flush=True,
            )
    print(f"{gpu.name}: median {statistics.median(walls_s):.1f} s, longest {max(walls_s):.1f} s;", end=" ")
    print(f"{sum(one <= 0.02 for one in losses)} of {len(losses)} within 2%, the worst {max(losses):+.1%}")


if __name__ == "__main__":
    main()
