"""Fit the search's prior on the corpus, by the log loss of its chances of coming near the best so far.

Usage: python benchmarks/fit_prior.py

Prints values for `surrogate/model/gaussian_process.py`.
Check them with `benchmarks/search.py`, since the searches that
they are fitted on were run with the present ones. The shipped values lie between two such fits.
"""

import math
from dataclasses import replace
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize
from search import full_search, load_tables

from collectors.records.config import config_key
from surrogate.model.gaussian_process import GaussianProcess, PastSearch, Prior
from tuner.search.policy import Policy
from tuner.search.strategy import Strategy
from tuner.search.warm_start import WarmStart

MARGINS = (-0.02, 0.0, 0.03)
MAX_UNTRIED = 70
PULL_TO_START = 3e-4
SHAPE = ("joint", "single", "own", "slow_noise", "doublings")


def snapshot(table, budget, warm_start):
    """A search after `budget` measurements: its points, those tried first, and their true log times."""
    search = full_search(table, strategy=Strategy(least_gain=0), warm_start=warm_start, budget=budget)
    tried = search.pool.add([trial.config for trial in search.trials])
    untried = sorted(
        (candidate for candidate in search.pool.candidates if candidate not in tried),
        key=lambda candidate: candidate.cost,
    )
    policy = Policy(search.pool, warm_start, Prior())
    policy.acquisition({})
    candidates = [*tried, *untried[:MAX_UNTRIED]]
    return (
        policy.points(candidates),
        len(tried),
        np.log([table.times_us[config_key(candidate.config)] for candidate in candidates]),
    )


def warm_start_of(table, other):
    space, trials = full_search(table, budget=1).pool.space, full_search(other).trials
    coordinates = np.array([space.coordinates(trial.config) for trial in trials])
    return WarmStart(
        (
            PastSearch(
                coordinates, *np.log([(trial.time_us, trial.forecast_us) for trial in trials]).T, Prior()
            ),
        )
    )


def fit(prior, names, snapshots):
    start = np.log([getattr(prior, name) for name in names])

    def with_values(logs):
        return replace(prior, **dict(zip(names, np.exp(logs).tolist(), strict=True)))

    def loss(logs):
        losses = []
        for points, tried, truth in snapshots:
            posterior = GaussianProcess(
                points, {row: math.exp(truth[row]) for row in range(tried)}, with_values(logs)
            )
            for margin in MARGINS:
                chances = posterior.chances(margin)[tried:].clip(1e-3, 1 - 1e-3)
                losses.append(
                    -np.log(np.where(truth[tried:] < posterior.best + margin, chances, 1 - chances)).mean()
                )
        return np.mean(losses) + PULL_TO_START * ((logs - start) ** 2).sum()

    found = minimize(loss, start, method="L-BFGS-B", options={"maxfun": 150, "eps": 1e-3}).x
    print(
        ", ".join(f"{name}={value:.2g}" for name, value in zip(names, np.exp(found), strict=True)), flush=True
    )
    return with_values(found)


def main(tables):
    budgets = [(2, 6, 20) if index % 2 else (3, 10) for index in range(len(tables))]
    plain = [
        snapshot(table, budget, WarmStart())
        for table, table_budgets in zip(tables, budgets, strict=True)
        for budget in table_budgets
    ]
    prior = fit(Prior(), (*SHAPE, "features", "uncompiled", "slope", "feature_distance"), plain)
    pairs = [
        (a, b)
        for a, b in pairwise(tables)
        if a.family == b.family and a.configs[0].keys() == b.configs[0].keys()
    ]
    seeded = [
        snapshot(table, budget, warm_start_of(table, other)) for table, other in pairs for budget in (1, 3, 8)
    ]
    fit(prior, ("history_share", "history_deviation", "history_distance"), seeded)


if __name__ == "__main__":
    main(load_tables(limit=5, folds=5))
