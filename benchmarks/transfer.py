"""Tunes one GPU's table with and without the other GPUs' results, against Optuna's TPE.

The tables are Kernel Tuner's caches of one space. Our search is `tuner.Tuning`, which has no model of the
kernel. A failure costs a measurement. No GPU is needed.
"""

import gzip
import json
import math
from pathlib import Path

import numpy as np
import optuna

import tuner
from benchmarks.command_line import new_parser
from benchmarks.configs import space_of
from benchmarks.peers import optuna_search
from collectors.dataset.importers.kernel_tuner import read_cache
from collectors.records.config import config_key

BUDGET = 50
TPE_SEEDS_PER_GPU = 3


def read_times(path):
    """Return a cache's times by `config_key`. A configuration that failed has None."""
    rows = read_cache(json.loads(gzip.decompress(path.read_bytes())), path.stem)
    return {config_key(row.config): row.time_us for row in rows}


def best_by_tuner_us(space, table, other_tables, seed):
    history = []
    for other in other_tables:
        history.append([(dict(key), time_us) for key, time_us in other.items()])
    constraints = [lambda config: config_key(config) in table]
    tuning = tuner.Tuning(space, constraints=constraints, history=history, seed=seed)
    for _ in range(BUDGET):
        if config := tuning.ask():
            tuning.tell(config, table[config_key(config)])
    _, best_us = tuning.best
    return best_us


def best_by_tpe_us(space, table, other_tables, seed):
    """Return the best time that TPE finds, starting from the best configurations of each other GPU."""
    first = []
    for other in other_tables:
        fastest = sorted(other, key=lambda key: other[key] or math.inf)[:TPE_SEEDS_PER_GPU]
        first += map(dict, fastest)

    def time_us(config):
        return table[config_key(config)]

    sampler = optuna.samplers.TPESampler(seed=seed, multivariate=True)
    tried = optuna_search(list(map(dict, table)), time_us, sampler, BUDGET, first)
    return min(time_us(config) or math.inf for config in tried)


def report(title, search, tables, seeds, seeded):
    """Print by how many percent a search misses each GPU's best, in the mean over seeds."""
    space = space_of([dict(key) for key in tables[0]])
    losses_pct = []
    for table in tables:
        other_tables = [other for other in tables if other is not table] if seeded else []
        mean_us = np.mean([search(space, table, other_tables, seed) for seed in range(seeds)])
        best_us = min(filter(None, table.values()))
        losses_pct.append(100 * (mean_us / best_us - 1))
    cells = [f"{loss_pct:6.1f}" for loss_pct in (*losses_pct, np.mean(losses_pct))]
    print(f"{title:16}", *cells, flush=True)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("caches", nargs="+", type=Path, metavar="GPU.json.gz")
    parser.add_argument("--seeds", type=int, default=20)
    options = parser.parse_args()
    tables = [read_times(path) for path in options.caches]
    gpus = [path.name.partition(".")[0] for path in options.caches]
    print(f"% slower than the best after {BUDGET}: {', '.join(gpus)}, and their mean")
    for title, search in (("tuner", best_by_tuner_us), ("TPE", best_by_tpe_us)):
        report(f"{title}, seeded", search, tables, options.seeds, seeded=True)
        report(title, search, tables, options.seeds, seeded=False)
