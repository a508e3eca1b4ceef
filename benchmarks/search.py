"""Replay searches on the corpus, with each kernel family left out of the surrogate, and plot their regret.

Usage: python benchmarks/search.py [--plot FILE.png] [--tables N] [--folds N]

The analytical model's constants have seen every family. It needs no GPU, but XGBoost and `helion`.
"""

import argparse
import random
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np
import optuna
from peers import helion_search, optuna_search

from collectors.devices.device import Device
from collectors.records.config import config_key
from collectors.records.outcomes import Analysis, Build, Measurement
from perfmodel.calibration import shipped
from surrogate.model.kernel_model import Tiers
from surrogate.model.storage import choose_model
from surrogate.training.conformal import CrossFit
from surrogate.training.examples import Examples
from surrogate.training.samples import subsampled, timed
from tuner.commands.collect.datasets import load_samples
from tuner.search.ask_tell import Tuning
from tuner.search.loop import Search
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.strategy import Strategy
from tuner.search.warm_start import WarmStart
from tuner.space.space import space_of_rows

BUDGET = 50
SHOWN = (1, 2, 5, 10, 25, 50)
MIN_ROWS = 100
FIT_ROWS_PER_TABLE = 16


@dataclass
class RecordedTable(Device):
    """One shape's times, and each model's forecasts before and after compiling."""

    family: str
    configs: list
    times_us: dict
    forecasts: dict

    def measure(self, config):
        return Measurement(time_us=self.times_us[config_key(config)])

    def regrets(self, tried):
        """In log time, after each measurement."""
        times = np.minimum.accumulate([self.times_us[config_key(config)] for config in tried[:BUDGET]])
        return np.log(np.pad(times, (0, BUDGET - len(times)), "edge") / min(self.times_us.values()))


class RecordedPool(CandidatePool):
    """Compiles nothing: the table holds both tiers."""

    workers, method = 1, "cold"

    def __init__(self, table, model):
        self.space, self.compiler = space_of_rows(table.configs, table.configs[0]), self
        rough, self._exact = (
            dict(zip(map(config_key, table.configs), column, strict=True))
            for column in table.forecasts[model]
        )
        self._candidates = {
            (key := config_key(config)): Candidate(config, Analysis(), estimate=rough[key])
            for config in table.configs
        }

    def add(self, configs, proposer=""):
        return [self._candidates[config_key(config)] for config in configs]

    def compile(self, candidates, ahead=()):
        for candidate in candidates:
            candidate.build, candidate.estimate = Build(), self._exact[config_key(candidate.config)]

    def vet(self, candidates, ahead=()):
        """Every row of a table is taken to be right."""

    def objection(self, candidate):
        return None

    def abandon(self, *_):
        pass


def load_tables(limit, folds):
    samples = [
        sample
        for sample in timed(load_samples([], with_corpus=True, specs=[]))
        if sample.row.method == "cold"
    ]
    groups = defaultdict(dict)
    for sample in samples:
        groups[sample.table][config_key(sample.row.config)] = sample
    by_family = defaultdict(list)
    for members in (list(group.values()) for group in groups.values() if len(group) >= MIN_ROWS):
        by_family[members[0].row.family].append(members)
    fitted = [
        Examples.of(subsampled(samples, FIT_ROWS_PER_TABLE), shipped(), compiled)
        for compiled in (True, False)
    ]
    tables, analytical = [], choose_model("analytical")
    for fold in fitted[0].folds(folds):
        rests = [examples.take(~fold) for examples in fitted]
        learned = replace(analytical, tiers=Tiers(*(CrossFit(rest, rest.folds(3)).tier() for rest in rests)))
        for family in sorted(
            {sample.row.family for sample in fitted[0].take(fold).samples} & by_family.keys()
        ):
            for members in random.Random(0).sample(by_family[family], min(limit, len(by_family[family]))):
                tables.append(table_of(members, {"analytical": analytical, "learned": learned}))
    return tables


def table_of(members, models):
    tiers = [
        [(member.row.workload, member.row.options, member.row.facts if known else None) for member in members]
        for known in (0, 1)
    ]
    return RecordedTable(
        members[0].row.family,
        [member.row.config for member in members],
        {config_key(member.row.config): member.row.time_us for member in members},
        {name: [model.forecast(cases, members[0].gpu) for cases in tiers] for name, model in models.items()},
    )


def baseline(table):
    """Our searches spend their first measurement on the script's own configuration. Here it is any."""
    return random.Random(len(table.configs)).choice(table.configs)


def full_search(table, model="learned", strategy=Strategy(), warm_start=WarmStart(), budget=BUDGET):  # noqa: B008
    search = Search(RecordedPool(table, model), [], table, lambda trial: None, True, warm_start, strategy)
    search.run([baseline(table)], budget)
    return search


def by_forecast(table, model):
    times_us = [forecast.time_us for forecast in table.forecasts[model][0]]
    ranking = (table.configs[row] for row in np.argsort(times_us))
    return [baseline(table), *(config for config in ranking if config != baseline(table))]


def without_a_model(table):
    keys, space = set(table.times_us), space_of_rows(table.configs, table.configs[0]).values
    tuning, tried = Tuning(space, constraints=[lambda config: config_key(config) in keys]), []
    while len(tried) < BUDGET and (config := tuning.ask()):
        tuning.tell(config, table.times_us[config_key(config)])
        tried.append(config)
    return tried


def with_optuna(table, sampler):
    return optuna_search(table.configs, lambda config: table.measure(config).time_us, sampler, BUDGET)


SEARCHES = {
    "random": lambda table: random.Random(1).sample(table.configs, BUDGET),
    "Optuna TPE": lambda table: with_optuna(table, optuna.samplers.TPESampler(seed=0, multivariate=True)),
    "Optuna GP": lambda table: with_optuna(table, optuna.samplers.GPSampler(seed=0)),
    "Helion LFBO": lambda table: helion_search(table.configs, lambda own: table.measure(own).time_us, BUDGET),
    "online update alone": without_a_model,
    "analytical ranking": lambda table: by_forecast(table, "analytical"),
    "+ XGBoost": lambda table: by_forecast(table, "learned"),
    "analytical + online update": lambda table: [
        trial.config for trial in full_search(table, "analytical").trials
    ],
    "tuner: all three": lambda table: [trial.config for trial in full_search(table).trials],
}


def report_calibration(tables):
    searches = [full_search(table) for table in tables]
    outcomes = np.array(
        [
            (trial.chance, trial.time_us < min(trial.time_us for trial in search.trials[:index]))
            for search in searches
            for index, trial in enumerate(search.trials)
            if trial.chance is not None
        ]
    )
    for low, high in ((0, 0.05), (0.05, 0.2), (0.2, 0.5), (0.5, 1.01)):
        chance, won = outcomes[(in_bin := (low <= outcomes[:, 0]) & (outcomes[:, 0] < high))].mean(0)
        print(f"{in_bin.sum():5} trials given a mean chance of {chance:.0%}: {won:.0%} beat the best")
    left = [
        table.regrets([trial.config for trial in search.trials])[-1]
        for table, search in zip(tables, searches, strict=True)
    ]
    predicted, used = np.mean([(search.acquisition().gain_left, search.spent) for search in searches], axis=0)
    print(f"stopped after {used:.1f}, with {predicted:.2%} predicted to be left and {np.mean(left):.2%} left")


def plot(curves, path):
    import matplotlib.pyplot as plt

    figure, axes = plt.subplots(figsize=(7.5, 4.2), layout="constrained")
    for index, (name, curve) in enumerate(curves.items()):
        style = {
            "linestyle": "--" if index < 4 else "-",
            "linewidth": 2.6 if name.startswith("tuner") else 1.4,
        }
        axes.loglog(
            range(1, BUDGET + 1),
            np.maximum(curve, 0.01),
            label=name,
            color="k" if name.startswith("tuner") else None,
            **style,
        )
    axes.set(
        xlabel="configurations measured",
        ylabel="slower than the best (%)",
        xlim=(2, BUDGET),
        ylim=(0.02, 100),
    )
    axes.set_xticks(SHOWN[1:], SHOWN[1:])
    axes.set_yticks([0.1, 1, 10, 100], ["0.1", "1", "10", "100"])
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    figure.legend(loc="outside right center", frameon=False)
    figure.savefig(path, dpi=110)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--plot")
    parser.add_argument("--tables", type=int, default=3, help="for each family")
    parser.add_argument("--folds", type=int, default=8, help="groups of families that are left out together")
    options = parser.parse_args()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tables, curves = load_tables(options.tables, options.folds), {}
    print(
        f"{len(tables)} tables of {len({table.family for table in tables})} families; % slower after {SHOWN}"
    )
    for name, search in SEARCHES.items():
        curves[name] = 100 * np.expm1(np.mean([table.regrets(search(table)) for table in tables], axis=0))
        print(f"{name:28}", *(f"{curves[name][budget - 1]:7.2f}" for budget in SHOWN), flush=True)
    report_calibration(tables)
    if options.plot:
        plot(curves, options.plot)


if __name__ == "__main__":
    main()
