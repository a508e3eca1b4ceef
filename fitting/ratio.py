"""Fits the interval of the ratio by which `tuner check --baseline` judges an edit.

Two rows of one kernel and shape stand for the versions before and after an edit. Each is forecast by a
correction that was fitted without its family. The least half-width is set so that 90% of the nearest pairs
are covered, and the reach so that 90% of all are. The sealed kernels take no part in that, and are
scored with the shipped model.

It prints values for `Cancellation` in `surrogate/model/ratio.py`. It needs no GPU, but XGBoost.
"""

import itertools
import math
from dataclasses import dataclass, replace

import numpy as np
from scipy.optimize import brentq

from benchmarks.command_line import new_parser
from benchmarks.recorded_tables import cold_samples
from surrogate.model.ratio import MAX_SLOWDOWN_PCT, Cancellation, are_slowdowns, distances
from surrogate.model.storage import shipped_model
from surrogate.training.conformal import COVERAGE, CrossFit, quantile
from surrogate.training.examples import Examples, batches
from surrogate.training.samples import table_numbers
from surrogate.training.train import FOLDS, swept_rows
from tuner.commands.collect.datasets import built_in_dataset, load_samples

NEAREST_DISTANCE = 0.05
DISTANCE_EDGES = (0.0, NEAREST_DISTANCE, 0.1, 0.3, 1.0, math.inf)
VALUE_LIMITS = (0.001, 100.0)
ROUNDS = 4
HARMFUL = math.log(1.15)
HARMLESS = math.log(1.03)


@dataclass(frozen=True)
class Pairs:
    """Every ordered pair of rows within a table. Ratios and half-widths are in log time."""

    measured: np.ndarray
    predicted: np.ndarray
    old_half_widths: np.ndarray
    new_half_widths: np.ndarray
    distances: np.ndarray
    weights: np.ndarray
    """Each table weighs the same."""

    @property
    def errors(self):
        return np.abs(self.measured - self.predicted)

    def half_widths(self, cancellation):
        return cancellation.half_width(self.old_half_widths, self.new_half_widths, self.distances)

    def share(self, holds, among):
        """Return the weighted share of the pairs in `among` for which `holds` is true."""
        return self.weights[holds & among].sum() / self.weights[among].sum()


def pairs_of(examples, tier_output):
    tables = table_numbers(examples.samples)
    indices = []
    for table in np.unique(tables):
        indices += itertools.permutations(np.flatnonzero(tables == table), 2)
    old, new = np.array(indices).T
    limits_us = limits_of(examples.samples)
    longer_us = np.exp(np.maximum(examples.analytical[old], examples.analytical[new]))
    log_forecasts = examples.analytical + tier_output.shifts
    half_widths = tier_output.half_widths().mean(axis=1)
    return Pairs(
        measured=examples.truth[new] - examples.truth[old],
        predicted=log_forecasts[new] - log_forecasts[old],
        old_half_widths=half_widths[old],
        new_half_widths=half_widths[new],
        distances=distances(limits_us[old], limits_us[new], longer_us),
        weights=1 / np.bincount(tables[old])[tables[old]],
    )


def limits_of(samples):
    """Return a row of the analytical model's limits for each sample."""
    rows = {}
    for indices, batch in batches(samples, shipped_model().calibration, compiled=True):
        rows.update(zip(indices, np.column_stack(list(batch.timing.limits_us.values())), strict=True))
    return np.array([rows[index] for index in range(len(samples))])


def examples_in(folder):
    samples = swept_rows(cold_samples(load_samples([folder], with_corpus=False, specs=())))
    return Examples.of(samples, shipped_model().calibration, compiled=True)


def fit(pairs):
    """Fit each constant in turn, on the pairs that it is to cover, until they agree."""
    cancellation = Cancellation()
    for _ in range(ROUNDS):
        cancellation = covering(pairs, pairs.distances < NEAREST_DISTANCE, cancellation, "least_half_width")
        cancellation = covering(pairs, pairs.distances < math.inf, cancellation, "reach")
    return cancellation


def covering(pairs, among, cancellation, name):
    """Return the constants, with the value of one that makes the interval cover 90% of some pairs."""

    def excess_coverage(value):
        is_covered = pairs.errors <= pairs.half_widths(replace(cancellation, **{name: value}))
        return pairs.share(is_covered, among) - COVERAGE

    return replace(cancellation, **{name: round(brentq(excess_coverage, *VALUE_LIMITS, xtol=1e-4), 3)})


def report(name, pairs, cancellation):
    half_widths = pairs.half_widths(cancellation)
    is_covered = pairs.errors <= half_widths
    fails = are_slowdowns(pairs.predicted, half_widths, MAX_SLOWDOWN_PCT)
    is_harmful = pairs.measured >= HARMFUL
    is_harmless = np.abs(pairs.measured) <= HARMLESS
    print(f"\n{name}")
    print(f"{'distance':14}{'pairs':>8}{'half-width':>12}{'covered':>9}{'caught':>8}{'false alarms':>14}")
    for low, high in [*itertools.pairwise(DISTANCE_EDGES), (0.0, math.inf)]:
        among = (low <= pairs.distances) & (pairs.distances < high)
        typical = math.expm1(quantile(half_widths[among], pairs.weights[among], 0.5))
        caught = f"{pairs.share(fails, among & is_harmful):.0%}" if any(among & is_harmful) else "-"
        print(
            f"{f'{low:g} to {high:g}':14}{among.sum():8}{typical:12.0%}{pairs.share(is_covered, among):9.0%}"
            f"{caught:>8}{pairs.share(fails, among & is_harmless):14.1%}"
        )


def main():
    new_parser(__doc__).parse_args()
    corpus = examples_in(built_in_dataset())
    corpus_pairs = pairs_of(corpus, CrossFit(corpus, corpus.folds(FOLDS)).out_of_fold())
    cancellation = fit(corpus_pairs)
    print(cancellation)
    report("The corpus, out of fold", corpus_pairs, cancellation)
    sealed = examples_in(built_in_dataset().with_name("sealed"))
    report(
        "Sealed kernels", pairs_of(sealed, shipped_model().tiers.compiled.apply(sealed.columns)), cancellation
    )
