"""Fits the prior of the search's Gaussian process on the corpus.

Searches are replayed and stopped after a few measurements. At each stop, the process gives every untried
candidate a chance of coming near the best so far. The fit minimises the log loss of those chances.

It prints values for `Prior` in `surrogate/model/gaussian_process.py`. Check them with `python -m benchmarks
search`, since the searches that they are fitted on were run with the present ones. The shipped values lie
between two such fits. It needs no GPU, but XGBoost.
"""

import math
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np
from scipy.optimize import minimize

from benchmarks.command_line import new_parser
from benchmarks.recorded_tables import corpus_tables, replay_search
from surrogate.model.gaussian_process import GaussianProcess, PastSearch, Points, Prior
from tuner.search.policy import Policy
from tuner.search.strategy import Strategy
from tuner.search.warm_start import WarmStart

MARGINS = (-0.02, 0.0, 0.03)
"""In log time, how near the best so far a candidate is asked to come."""
MAX_UNTRIED = 70
MIN_CHANCE = 1e-3
PULL_TO_START = 3e-4
SEARCH_FIELDS = (
    "joint",
    "single",
    "independent",
    "slow_noise",
    "doublings",
    "features",
    "uncompiled",
    "slope",
    "feature_distance",
)
HISTORY_FIELDS = ("history_share", "history_deviation", "history_distance")
"""These matter only to a search that starts from another's results, so they are fitted on such searches."""


@dataclass
class StoppedSearch:
    points: Points
    """The candidates as the Gaussian process sees them, with those that were tried first."""
    tried: int
    log_times: np.ndarray
    """The true one of each point."""

    def log_losses(self, prior):
        """Return the mean log loss over the untried candidates, for each margin."""
        measured = {row: math.exp(self.log_times[row]) for row in range(self.tried)}
        posterior = GaussianProcess(self.points, measured, prior)
        losses = []
        for margin in MARGINS:
            chances = posterior.chances(margin)[self.tried :].clip(MIN_CHANCE, 1 - MIN_CHANCE)
            came_near = self.log_times[self.tried :] < posterior.best + margin
            losses.append(-np.log(np.where(came_near, chances, 1 - chances)).mean())
        return losses


def stop_search(table, budget, warm_start):
    """Return the state of a search after `budget` measurements."""
    search = replay_search(table, strategy=Strategy(least_gain=0), warm_start=warm_start, budget=budget)
    tried = search.pool.add([trial.config for trial in search.trials])
    untried = [candidate for candidate in search.pool.candidates if candidate not in tried]
    untried.sort(key=lambda candidate: candidate.cost)
    candidates = [*tried, *untried[:MAX_UNTRIED]]
    policy = Policy(search.pool, warm_start, Prior())
    return StoppedSearch(
        points=policy.points(candidates),
        tried=len(tried),
        log_times=np.log([table.time_us(candidate.config) for candidate in candidates]),
    )


def warm_start_from(other_table, table):
    """Return the results of a whole search of `other_table`, as a start for a search of `table`."""
    space = replay_search(table, budget=1).pool.space
    trials = replay_search(other_table).trials
    past = PastSearch(
        coordinates=np.array([space.coordinates(trial.config) for trial in trials]),
        log_costs=np.log([trial.time_us for trial in trials]),
        log_forecasts=np.log([trial.forecast_us for trial in trials]),
        prior=Prior(),
    )
    return WarmStart((past,))


def searches_from_nothing(tables):
    searches = []
    for index, table in enumerate(tables):
        budgets = (2, 6, 20) if index % 2 else (3, 10)
        searches += [stop_search(table, budget, WarmStart()) for budget in budgets]
    return searches


def searches_with_history(tables):
    """Return searches that start from another shape of the same kernel."""
    searches = []
    for table, other in pairwise(tables):
        if table.family == other.family and table.configs[0].keys() == other.configs[0].keys():
            searches += [stop_search(table, budget, warm_start_from(other, table)) for budget in (1, 3, 8)]
    return searches


def fit(prior, names, searches):
    """Fit the named fields of the prior, print them, and return the new prior."""
    start = np.log([getattr(prior, name) for name in names])

    def with_values(log_values):
        return replace(prior, **dict(zip(names, np.exp(log_values).tolist(), strict=True)))

    def loss(log_values):
        trial_prior = with_values(log_values)
        losses = [search.log_losses(trial_prior) for search in searches]
        return np.mean(losses) + PULL_TO_START * ((log_values - start) ** 2).sum()

    solution = minimize(loss, start, method="L-BFGS-B", options={"maxfun": 150, "eps": 1e-3})
    fitted = with_values(solution.x)
    print(", ".join(f"{name}={getattr(fitted, name):.2g}" for name in names), flush=True)
    return fitted


def main():
    new_parser(__doc__).parse_args()
    tables = corpus_tables(tables_per_family=5, folds=5)
    prior = fit(Prior(), SEARCH_FIELDS, searches_from_nothing(tables))
    fit(prior, HISTORY_FIELDS, searches_with_history(tables))
