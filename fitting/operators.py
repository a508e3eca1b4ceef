"""Fits the operator model on public timings, and scores it with each GPU family left out.

Needs no GPU, but pandas and XGBoost. The model's power is fitted on the corpus.
"""

from collections import defaultdict
from pathlib import Path

import numpy as np

from benchmarks.command_line import new_parser
from benchmarks.operators.sources import read_all
from surrogate.model.storage import SHIPPED_OPERATORS, save_model, shipped_model
from surrogate.operators.training import train
from surrogate.training.train import PowerExamples
from tuner.commands.collect.datasets import load_samples


def mean_scores(outcomes):
    """Return the mean error, and the coverage and the width of the intervals.

    An outcome holds the forecasts for a sample of one series of timings. It weighs as that whole series.
    """
    scores = []
    weights = []
    for outcome in outcomes:
        measured_us = outcome.sample.times_us
        error = np.abs(outcome.time_us / measured_us - 1).mean()
        coverage = ((outcome.low_us <= measured_us) & (measured_us <= outcome.high_us)).mean()
        width = np.median(outcome.high_us / outcome.low_us)
        scores.append((error, coverage, width))
        weights.append(len(outcome.sample.series.times_us))
    return np.average(scores, axis=0, weights=weights)


def report(outcomes):
    by_table = defaultdict(list)
    for outcome in outcomes:
        by_table[outcome.sample.series.table].append(outcome)
    print("| table | mean error | coverage | width | error (and coverage) by family |")
    for table, table_outcomes in sorted(by_table.items()):
        by_family = defaultdict(list)
        for outcome in table_outcomes:
            by_family[outcome.sample.series.gpu.family].append(outcome)
        error, coverage, width = mean_scores(table_outcomes)
        cells = []
        for family, group in by_family.items():
            family_error, family_coverage, _ = mean_scores(group)
            cells.append(f"{family} {family_error:.0%} ({family_coverage:.0%})")
        print(f"| {table} | {error:.1%} | {coverage:.0%} | {width:.1f} | {', '.join(cells)} |")


def main():
    parser = new_parser(__doc__)
    parser.add_argument("data", type=Path, help="$DATA, the folder of public timings")
    parser.add_argument("--write", action="store_true", help="replace the shipped model")
    options = parser.parse_args()
    kernel_model = shipped_model()
    corpus = load_samples([], with_corpus=True, specs=[])
    power = PowerExamples.of(corpus, kernel_model.calibration, kernel_model.tiers.compiled)
    model, outcomes = train(read_all(options.data), kernel_model.calibration, power)
    if options.write:
        save_model(model, SHIPPED_OPERATORS)
    report(outcomes)
