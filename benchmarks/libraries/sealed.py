"""Scores the shipped model's forecasts and searches on the sealed kernels.

Sealed kernels are library kernels on which nothing is fitted. Only totals are printed, so that no residual
can steer the model. A kernel that the corpus also has is left out. A set that has been scored three times
while the model changed counts as sealed no longer. No GPU is needed.
"""

from pathlib import Path
from statistics import geometric_mean

import numpy as np

from benchmarks import ROOT
from benchmarks.command_line import new_parser
from benchmarks.recorded_tables import cold_samples, group_by_table, replay_search, table_of
from surrogate.evaluation.scores import MIN_TO_RANK, score
from surrogate.model.storage import shipped_model
from tuner.commands.collect.datasets import load_samples

BUDGETS = (5, 10)
LARGE_ERROR_PCT = 50


def sealed_groups(folder):
    """Return the samples of each launch whose kernel the corpus lacks."""
    corpus_kernels = {sample.row.kernel for sample in load_samples([], with_corpus=True, specs=[])}
    samples = cold_samples(load_samples([folder], with_corpus=False, specs=[], with_cuda=True))
    return group_by_table([sample for sample in samples if sample.row.kernel not in corpus_kernels])


def score_forecasts(tables):
    measured_us = []
    forecasts_us = []
    table_numbers = []
    for number, table in enumerate(tables):
        for config, forecast in zip(table.configs, table.compiled_forecasts["learned"], strict=True):
            measured_us.append(table.time_us(config))
            forecasts_us.append((forecast.time_us, forecast.low_us, forecast.high_us))
            table_numbers.append(number)
    return score(np.log(measured_us), np.log(forecasts_us), np.array(table_numbers))


def report(title, groups):
    tables = [table_of(group, {"learned": shipped_model()}) for group in groups]
    kernels = {group[0].row.kernel for group in groups}
    print(f"{title}, {len(kernels)} kernels:", score_forecasts(tables))
    scores = [score_forecasts([table]) for table in tables]
    misses = sum(each.error_pct > LARGE_ERROR_PCT and each.coverage_pct < 50 for each in scores)
    print(f"  {misses} are off by over {LARGE_ERROR_PCT}%, with most of their times outside their intervals")
    searchable = [table for table in tables if len(table.configs) >= MIN_TO_RANK]
    for budget in BUDGETS:
        ratios = [
            replay_search(table, budget=budget).best()[0].time_us / table.best_us for table in searchable
        ]
        print(f"  a search is {geometric_mean(ratios) - 1:.2%} off the best after {budget}")


def main():
    parser = new_parser(__doc__)
    parser.add_argument(
        "folder",
        nargs="?",
        type=Path,
        default=ROOT / "datasets/sealed",
        help="from `python -m fitting library-sweep` or `cuda-sweep`. The default is datasets/sealed.",
    )
    groups = sealed_groups(parser.parse_args().folder)
    report("all", groups)
    if with_dots := [group for group in groups if group[0].row.workload.dots]:
        report("with tl.dot", with_dots)
        report("without", [group for group in groups if not group[0].row.workload.dots])
