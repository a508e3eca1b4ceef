"""Replays our search, its parts and its peers on the corpus, and plots how near each comes.

Each kernel family is left out of the surrogate that forecasts it, but the analytical model's constants have
seen every family. It needs no GPU, but XGBoost and `helion`.
"""

import random

import numpy as np
import optuna

from benchmarks.command_line import new_parser
from benchmarks.peers import helion_search, optuna_search
from benchmarks.recorded_tables import BUDGET, corpus_tables, replay_search
from collectors.records.config import config_key
from tuner.search.ask_tell import Tuning
from tuner.space.space import space_of_rows

SHOWN_BUDGETS = (1, 2, 5, 10, 25, 50)
CHANCE_BINS = ((0, 0.05), (0.05, 0.2), (0.2, 0.5), (0.5, 1.01))
WHOLE_PRODUCT = "tuner: all three"


def by_search(table, model):
    return [trial.config for trial in replay_search(table, model).trials]


def by_forecast(table, model):
    """Return the baseline, and then the other configurations in the order of their rough forecasts."""
    times_us = [forecast.time_us for forecast in table.rough_forecasts[model]]
    ranking = [table.configs[row] for row in np.argsort(times_us)]
    ranking.remove(table.baseline)
    return [table.baseline, *ranking]


def without_a_model(table):
    """Return what the Gaussian process tries when it has no forecasts."""
    space = space_of_rows(table.configs, table.configs[0]).values
    tuning = Tuning(space, constraints=[lambda config: config_key(config) in table.times_us])
    tried = []
    while len(tried) < BUDGET and (config := tuning.ask()):
        tuning.tell(config, table.time_us(config))
        tried.append(config)
    return tried


def by_optuna(table, sampler):
    return optuna_search(table.configs, table.time_us, sampler, BUDGET)


PEERS = {
    "random": lambda table: random.Random(1).sample(table.configs, BUDGET),
    "Optuna TPE": lambda table: by_optuna(table, optuna.samplers.TPESampler(seed=0, multivariate=True)),
    "Optuna GP": lambda table: by_optuna(table, optuna.samplers.GPSampler(seed=0)),
    "Helion LFBO": lambda table: helion_search(table.configs, table.time_us, BUDGET),
}
SEARCHES = PEERS | {
    "online update alone": without_a_model,
    "analytical ranking": lambda table: by_forecast(table, "analytical"),
    "+ XGBoost": lambda table: by_forecast(table, "learned"),
    "analytical + online update": lambda table: by_search(table, "analytical"),
    WHOLE_PRODUCT: lambda table: by_search(table, "learned"),
}
"""Each takes a table, and returns the configurations that it tries, in order."""


def report_chances(searches):
    """Print how often a trial beat the best so far, against the chance that the search gave it."""
    chances = []
    wins = []
    for search in searches:
        for index, trial in enumerate(search.trials):
            if trial.chance is not None:
                chances.append(trial.chance)
                wins.append(trial.time_us < min(previous.time_us for previous in search.trials[:index]))
    chances = np.array(chances)
    wins = np.array(wins)
    for low, high in CHANCE_BINS:
        in_bin = (low <= chances) & (chances < high)
        print(
            f"{in_bin.sum():5} trials given a mean chance of {chances[in_bin].mean():.0%}:",
            f"{wins[in_bin].mean():.0%} beat the best",
        )


def report_stopping(tables, searches):
    """Print the gain that the searches expected to be left when they stopped, and the gain that was."""
    regrets = []
    for table, search in zip(tables, searches, strict=True):
        regrets.append(table.regrets([trial.config for trial in search.trials])[-1])
    predicted = np.mean([search.acquisition().gain_left for search in searches])
    spent = np.mean([search.spent for search in searches])
    print(f"stopped after {spent:.1f}, with {predicted:.2%} predicted to be left", end=" ")
    print(f"and {np.mean(regrets):.2%} left")


def plot(curves_pct, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    for name, curve_pct in curves_pct.items():
        axes.loglog(
            range(1, BUDGET + 1),
            np.maximum(curve_pct, 0.01),
            label=name,
            color="k" if name == WHOLE_PRODUCT else None,
            linestyle="--" if name in PEERS else "-",
            linewidth=2.6 if name == WHOLE_PRODUCT else 1.4,
        )
    axes.set(xlabel="configurations measured", xlim=(2, BUDGET))
    axes.set(ylabel="slower than the best (%)", ylim=(0.02, 100))
    axes.set_xticks(SHOWN_BUDGETS[1:], SHOWN_BUDGETS[1:])
    axes.set_yticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = new_parser(__doc__)
    parser.add_argument("--plot", metavar="FILE.png")
    parser.add_argument("--tables", type=int, default=3, help="for each family")
    parser.add_argument("--folds", type=int, default=8, help="groups of families that are left out together")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tables = corpus_tables(options.tables, options.folds)
    families = {table.family for table in tables}
    print(f"{len(tables)} tables of {len(families)} families; % slower after {SHOWN_BUDGETS}")
    curves_pct = {}
    for name, search in SEARCHES.items():
        regrets = [table.regrets(search(table)) for table in tables]
        curves_pct[name] = 100 * np.expm1(np.mean(regrets, axis=0))
        cells = [f"{curves_pct[name][budget - 1]:7.2f}" for budget in SHOWN_BUDGETS]
        print(f"{name:28}", *cells, flush=True)
    searches = [replay_search(table) for table in tables]
    report_chances(searches)
    report_stopping(tables, searches)
    if options.plot:
        plot(curves_pct, options.plot)
