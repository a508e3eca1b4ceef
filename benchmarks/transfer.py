"""Tune one GPU's table with `tuner.Tuning`, seeded with the other GPUs', against Optuna's TPE.

Usage: python benchmarks/transfer.py CACHE.json.gz... [--seeds 20]

The files are Kernel Tuner caches of one space. A failure costs a measurement.
"""

import argparse
import gzip
import json
import math
from pathlib import Path

import numpy as np
import optuna
from peers import optuna_search

import tuner
from collectors.dataset.importers.kernel_tuner import read_cache
from collectors.records.config import config_key

BUDGET = 50


def load(path):
    rows = read_cache(json.loads(gzip.decompress(path.read_bytes())), path.stem)
    return {config_key(row.config): row.time_us for row in rows}


def ours(space, table, history, seed):
    results = [[(dict(key), time_us) for key, time_us in search.items()] for search in history]
    inside = [lambda config: config_key(config) in table]
    tuning = tuner.Tuning(space, constraints=inside, history=results, seed=seed)
    for _ in range(BUDGET):
        if config := tuning.ask():
            tuning.tell(config, table[config_key(config)])
    return tuning.best[1]


def tpe(space, table, history, seed):
    """With `history`, it starts from the three best configurations of each other GPU."""
    first = [
        dict(key) for search in history for key in sorted(search, key=lambda key: search[key] or math.inf)[:3]
    ]
    sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True)
    tried = optuna_search(
        list(map(dict, table)), lambda config: table[config_key(config)], sampler, BUDGET, first
    )
    return min(table[config_key(config)] or math.inf for config in tried)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("caches", nargs="+", type=Path)
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    tables = {path.name.partition(".")[0]: load(path) for path in options.caches}
    keys = list(next(iter(tables.values())))
    space = {name: sorted({dict(key)[name] for key in keys}) for name, _ in keys[0]}
    print(f"% slower than the best after {BUDGET}: {', '.join(tables)}, and their mean")
    for label, search, seeded in (
        ("tuner, seeded", ours, 1),
        ("tuner", ours, 0),
        ("TPE, seeded", tpe, 1),
        ("TPE", tpe, 0),
    ):
        means = []
        for name, table in tables.items():
            history = [table for other, table in tables.items() if other != name] * seeded
            found = [search(space, table, history, seed) for seed in range(options.seeds)]
            means.append(100 * (np.mean(found) / min(filter(None, table.values())) - 1))
        print(f"{label:16}", *(f"{mean:6.1f}" for mean in (*means, np.mean(means))), flush=True)


if __name__ == "__main__":
    main()
