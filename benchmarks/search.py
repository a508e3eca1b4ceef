"""Replay the search policy on the corpus sweep: % slower than each table's best, by budget.

Usage: python benchmarks/search.py [PRIOR_FIELD=VALUE ...]

The model was fitted on these tables, so the figures compare policies and say nothing about new kernels.
"""

import sys
from collections import defaultdict

import numpy as np

from collectors.launch import Analysis, Build, Status, config_key
from surrogate.online import Prior
from surrogate.samples import timed
from surrogate.storage import choose_model
from tuner.datasets import load_samples
from tuner.policy import Policy
from tuner.pool import Candidate
from tuner.results import Trial
from tuner.space import space_of_rows

BUDGETS = (2, 3, 5, 10, 25)
FEWEST_ROWS = 60


def prepare(samples):
    cases = [(each.plan.workload, each.plan.options, None) for each in samples]
    forecasts = choose_model("analytical").forecast(cases, samples[0].gpu)
    configs = [each.row.config for each in samples]
    candidates = [
        Candidate(config, Analysis(), None, Build(), each)
        for config, each in zip(configs, forecasts, strict=True)
    ]
    return (
        space_of_rows(configs, configs[0]),
        candidates,
        {config_key(each.row.config): each.row.time_us for each in samples},
    )


def replay(policy, space, candidates, times):
    """Return the regret in log time at each budget, and the measurements used. The baseline is arbitrary."""
    trials, shortlist = [], candidates[len(candidates) // 2 :]
    while shortlist and len(trials) < BUDGETS[-1]:
        trials.append(Trial(shortlist[0].config, Status.OK, times[config_key(shortlist[0].config)]))
        shortlist = policy.shortlist(space, candidates, trials)
    found = [min(trial.time_us for trial in trials[:budget]) for budget in BUDGETS]
    return [*np.log(np.array(found) / min(times.values())), len(trials)]


def report(policy, tables):
    *regrets, used = np.mean([replay(policy, *table) for table in tables], axis=0)
    figures = (
        f"at{budget} {100 * np.expm1(regret):.2f}" for budget, regret in zip(BUDGETS, regrets, strict=True)
    )
    return f"{'  '.join(figures)}  measurements {used:.1f}"


def main():
    prior = Prior(**{name: float(value) for name, value in (word.split("=") for word in sys.argv[1:])})
    tables = defaultdict(list)
    for each in timed(load_samples([], with_corpus=True, specs=[])):
        tables[each.table].append(each)
    print(report(Policy(prior), [prepare(each) for each in tables.values() if len(each) >= FEWEST_ROWS]))


if __name__ == "__main__":
    main()
