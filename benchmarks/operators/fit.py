"""Fits the operator model on public timings, and scores it with each family of GPUs left out in turn.

Usage: python benchmarks/operators/fit.py DATA [--write]
"""

import argparse
from collections import defaultdict
from pathlib import Path

import numpy as np
from sources import read_all

from surrogate.model.storage import SHIPPED_OPERATORS, save_model, shipped_model
from surrogate.operators.training import train
from surrogate.training.train import PowerExamples
from tuner.commands.collect.datasets import load_samples


def scores(outcomes):
    """Over all rows of the series, of which the outcomes are samples."""
    rows = [
        (
            np.abs(outcome.time_us / outcome.sample.times_us - 1).mean(),
            (
                (outcome.low_us <= outcome.sample.times_us) & (outcome.sample.times_us <= outcome.high_us)
            ).mean(),
            np.median(outcome.high_us / outcome.low_us),
        )
        for outcome in outcomes
    ]
    return np.average(rows, 0, [len(outcome.sample.series.times_us) for outcome in outcomes])


def leave_each_family_out(folder, write):
    kernels = shipped_model()
    power = PowerExamples.of(load_samples([], True, []), kernels.calibration, kernels.tiers.compiled)
    model, outcomes = train(read_all(folder), kernels.calibration, power)
    if write:
        save_model(model, SHIPPED_OPERATORS)
    tables = defaultdict(lambda: defaultdict(list))
    for outcome in outcomes:
        tables[outcome.sample.series.table][outcome.sample.series.gpu.family].append(outcome)
    print("| table | mean error | coverage | width | by family |")
    for table, families in sorted(tables.items()):
        error, coverage, width = scores([outcome for own in families.values() for outcome in own])
        outcome = ", ".join(f"{family} {scores(own)[0]:.0%}" for family, own in families.items())
        print(f"| {table} | {error:.1%} | {coverage:.0%} | {width:.1f} | {outcome} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--write", action="store_true", help="replace the shipped model")
    options = parser.parse_args()
    leave_each_family_out(options.data, options.write)
