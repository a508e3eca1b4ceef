"""Forecasts and searches of the corpus's CUDA families, against their exhaustive tables.

Usage: python benchmarks/cuda/families.py [--sweep] [--gpu H200] [FAMILY...]

`--sweep` times every configuration on this machine's GPU, and writes the tables to `datasets/cuda/GPU`.
Without it no GPU is needed. Kernel Tuner's strategies search the same tables in its simulation mode.
"""

import argparse
import contextlib
import csv
import itertools
import json
import random
import tempfile
import warnings
from collections import Counter, defaultdict
from pathlib import Path
from statistics import mean

import numpy as np
from scoring import Row, describe, rank, scores, search_loss, write_table

from collectors.capture.find_script import find_script
from collectors.dataset.families import CORPUS
from collectors.devices.gpu import GpuWorker, LocalGpu
from collectors.process.worker_pool import WorkerPool
from collectors.records.config import MAX_CANDIDATES
from collectors.records.outcomes import Status
from hardware_specs import load_gpu
from tuner.backends.registry import infer_space

SOURCES, TABLES = CORPUS / "cuda", Path(__file__).resolve().parents[2] / "datasets/cuda"
OUR_BUDGET, THEIR_BUDGET, SEEDS = 10, 50, 5
STRATEGIES = (
    "random_sample",
    "genetic_algorithm",
    "pso",
    "simulated_annealing",
    "dual_annealing",
    "greedy_ils",
    "bayes_opt",
)


def sweep(source, table, workers, gpu):
    capture = workers.capture(find_script(source), gpu, on_gpu=False)
    [launch], compiler = capture.launches, capture.compiler
    configs = infer_space(launch, compiler, gpu, {}).tilings(MAX_CANDIDATES)
    with contextlib.closing(GpuWorker(workers.fork_server)) as gpu_worker:
        device = LocalGpu(gpu_worker, launch, compiler.analyse(launch, [{}])[0].workload)
        builds = compiler.build(launch, configs)
        built = [config for config, build in zip(configs, builds, strict=True) if build.status == Status.OK]
        assert built, builds[0].detail
        outcomes = [device.survey(config, ["cold"], brief=True)[0] for config in built]
    workers.release()
    table.parent.mkdir(parents=True, exist_ok=True)
    write_table(
        [
            Row(config, round(own.time_us, 2))
            for config, own in zip(built, outcomes, strict=True)
            if own.time_us
        ],
        table,
    )
    print(source.stem, dict(Counter(own.detail[:80] or "ok" for own in outcomes)), flush=True)


def read_table(path):
    with path.open() as file:
        rows = list(csv.DictReader(file))
    return [Row({name: int(row[name]) for name in [*row][:-2]}, float(row["time_us"])) for row in rows]


def kernel_tuner_losses(rows, folder):
    """By strategy, the mean over seeds."""
    from kernel_tuner import tune_kernel

    names = list(rows[0].config)
    values = {name: sorted({row.config[name] for row in rows}) for name in names}
    costs = {
        "compile_time": 0,
        "verification_time": 0,
        "benchmark_time": 0,
        "strategy_time": 0,
        "framework_time": 0,
    }
    cache = {
        ",".join(map(str, row.config.values())): {**row.config, "time": row.time_us, **costs} for row in rows
    }
    header = {"device_name": "", "kernel_name": "k", "problem_size": [1], "tune_params_keys": names}
    (path := folder / "cache.json").write_text(
        json.dumps(header | {"tune_params": values, "objective": "time", "cache": cache})
    )
    common = {"cache": str(path), "simulation_mode": True, "quiet": True, "lang": "CUDA"}
    absent = (row for row in itertools.product(*values.values()) if ",".join(map(str, row)) not in cache)
    common["restrictions"] = [" or ".join(map("{} != {}".format, names, row)) for row in absent]
    losses = defaultdict(list)
    for strategy, seed in ((strategy, seed) for strategy in STRATEGIES for seed in range(SEEDS)):
        random.seed(seed), np.random.seed(seed)
        with warnings.catch_warnings(action="ignore"):
            results, _ = tune_kernel(
                "k",
                "__global__ void k() {}",
                1,
                [],
                values,
                strategy=strategy,
                strategy_options={"max_fevals": THEIR_BUDGET},
                **common,
            )
        losses[strategy].append(min(own["time"] for own in results) / min(row.time_us for row in rows) - 1)
    return {strategy: mean(own) for strategy, own in losses.items()}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", default=sorted(path.stem for path in SOURCES.glob("*.cu")))
    parser.add_argument("--gpu", default="H200")
    parser.add_argument("--sweep", action="store_true")
    options = parser.parse_args()
    pairs = [(SOURCES / f"{name}.cu", TABLES / options.gpu / f"{name}.csv") for name in options.names]
    if options.sweep:
        with WorkerPool() as workers:
            for source, table in pairs:
                sweep(source, table, workers, load_gpu(options.gpu))
        return
    figures, losses = [], defaultdict(list)
    for source, table in pairs:
        figures.append(scores(ranked := rank(source, options.gpu, rows := read_table(table))))
        with tempfile.TemporaryDirectory() as folder:
            found = {"tuner": search_loss(source, options.gpu, rows, OUR_BUDGET, Path(folder))}
            found |= kernel_tuner_losses(rows, Path(folder))
        for name, loss in found.items():
            losses[name].append(loss)
        print(source.stem, describe(ranked), f"after {OUR_BUDGET} {found['tuner']:.1%}", flush=True)
    print(
        "In the mean: error {:.0%}, tau {:.2f}, coverage {:.0%}, first pick {:.1%}".format(
            *np.mean(figures, 0)
        )
    )
    print(*(f"{name} {mean(own):.2%}" for name, own in losses.items()), sep=", ")


if __name__ == "__main__":
    main()
