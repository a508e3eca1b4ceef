"""Fit the analytical model's constants on the corpus, and report its error for each family.

Usage: python benchmarks/fit.py [--write]
"""

import argparse
import json
from dataclasses import fields, replace

import numpy as np
from msgspec import to_builtins
from scipy.optimize import least_squares

from perfmodel import calibration
from perfmodel.calibration import Calibration
from perfmodel.timing import time_demand
from surrogate.evaluation.scores import score
from surrogate.training.compiler_fit import refit_compilers
from surrogate.training.examples import batches
from surrogate.training.samples import log_times, subsampled, table_numbers, timed
from tuner.commands.collect.datasets import load_samples

ROWS_PER_TABLE = 12
BOUNDED = [field for field in fields(Calibration) if "bounds" in field.metadata]
PULL_TO_START = 0.3
WITHIN_TABLE_WEIGHT = 1.5
"""Errors that differ within a table cost more than a shared offset, because they spoil the ranking."""


def timer(samples, constants, real_facts):
    """Return a function from constants to the log of each sample's estimated time."""
    groups = batches(samples, constants, real_facts)

    def log_estimates(trial):
        result = np.empty(len(samples))
        for places, batch in groups:
            result[places] = np.log(time_demand(batch.demand, batch.gpu, trial, batch.method).time_us)
        return result

    return log_estimates


def fit_timing(samples, constants, tiers):
    truth, tables = log_times(samples), table_numbers(samples)
    best = np.array([truth[tables == table].min() for table in range(tables.max() + 1)])[tables]
    weights = 1 / (1 + 0.7 * (truth - best))  # Contenders matter most.
    start = np.log([field.default for field in BOUNDED])
    low, high = np.log([field.metadata["bounds"] for field in BOUNDED]).T

    def with_values(logs):
        values = zip(BOUNDED, np.exp(logs), strict=True)
        return replace(constants, **{field.name: float(value) for field, value in values})

    def residuals(logs):
        parts = [PULL_TO_START * (logs - start)]
        for tier in tiers:
            errors = tier(with_values(logs)) - truth
            offsets = (np.bincount(tables, errors * weights) / np.bincount(tables, weights))[tables]
            parts.append(weights * (offsets + WITHIN_TABLE_WEIGHT * (errors - offsets)))
        return np.concatenate(parts)

    solution = least_squares(residuals, start, bounds=(low, high), loss="soft_l1", f_scale=0.1, max_nfev=14)
    values = zip(BOUNDED, np.exp(solution.x), strict=True)
    return replace(constants, **{field.name: float(f"{value:.4g}") for field, value in values})


def report(samples, estimates):
    truth, tables = log_times(samples), table_numbers(samples)
    families = np.array([sample.row.family for sample in samples])
    print(f"{'':20} error, tau and bias: from the IR | compiled")
    for family in [*sorted(set(families)), "all"]:
        own = (families == family) | (family == "all")
        scores = [
            (score(truth[own], estimate[own], tables[own]), (estimate - truth)[own]) for estimate in estimates
        ]
        cells = [f"{s.error_pct:5.1f}% {s.tau or 0:5.2f} {np.median(errors):+.2f}" for s, errors in scores]
        print(f"{family:20}", " | ".join(cells))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="replace perfmodel/calibration.json")
    options = parser.parse_args()
    samples = load_samples([], with_corpus=True, specs=[])
    constants = refit_compilers(Calibration(), samples)
    samples = subsampled(timed(samples), ROWS_PER_TABLE)
    tiers = [timer(samples, constants, real_facts) for real_facts in (False, True)]
    constants = fit_timing(samples, constants, tiers)
    if options.write:
        document = {"format": calibration.FORMAT, "constants": to_builtins(constants)}
        calibration.PATH.write_text(json.dumps(document, indent=1) + "\n")
    report(samples, [tier(constants) for tier in tiers])


if __name__ == "__main__":
    main()
