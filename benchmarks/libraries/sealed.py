"""Scores the shipped model on the sealed kernels. It prints only totals, so no residual can steer it.

Usage: python benchmarks/libraries/sealed.py [FOLDER]

FOLDER is from `sweep.py sealed`, and is `datasets/sealed` by default. A kernel that the corpus also has is
left out. A set that has been scored three times while the model changed counts as sealed no longer.
"""

import sys
from collections import defaultdict
from pathlib import Path
from statistics import geometric_mean

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from search import full_search, table_of

from collectors.records.config import config_key
from surrogate.evaluation.scores import MIN_TO_RANK, score
from surrogate.model.storage import shipped_model
from surrogate.training.samples import timed
from tuner.commands.collect.datasets import load_samples

BUDGETS, SEALED = (5, 10), Path(__file__).resolve().parents[2] / "datasets/sealed"


def sealed_tables(folder):
    known = {sample.row.kernel for sample in load_samples([], with_corpus=True, specs=[])}
    groups = defaultdict(dict)
    for sample in timed(load_samples([folder], with_corpus=False, specs=[])):
        if sample.row.method == "cold" and sample.row.kernel not in known:
            groups[sample.table][config_key(sample.row.config)] = sample
    return [list(group.values()) for group in groups.values()]


def report(title, groups):
    tables = [table_of(members, {"learned": shipped_model()}) for members in groups]
    truth = np.log([member.row.time_us for members in groups for member in members])
    compiled = [forecast for table in tables for forecast in table.forecasts["learned"][1]]
    forecasts = np.log([(own.time_us, own.low_us, own.high_us) for own in compiled])
    kernels = {members[0].row.kernel for members in groups}
    print(
        f"{title}, {len(kernels)} kernels:",
        score(truth, forecasts, np.repeat(range(len(groups)), list(map(len, groups)))),
    )
    searched = [table for table in tables if len(table.configs) >= MIN_TO_RANK]
    for budget in BUDGETS:
        ratios = [
            full_search(table, budget=budget).best()[0].time_us / min(table.times_us.values())
            for table in searched
        ]
        print(f"  a search is {geometric_mean(ratios) - 1:.2%} off the best after {budget}")


if __name__ == "__main__":
    groups = sealed_tables(Path(sys.argv[1]) if sys.argv[1:] else SEALED)
    for title, dots in (("with tl.dot", True), ("without", False)):
        report(title, [members for members in groups if bool(members[0].row.workload.dots) == dots])
