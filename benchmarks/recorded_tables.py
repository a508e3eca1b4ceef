"""Replays the product's search on a dataset's rows, with no compiler and no GPU.

A table is the rows of one launch on one GPU. Each row holds a configuration's time and all that the model
reads about it, so both of its forecasts can be made beforehand: the rough one from the IR, and the one after
compiling. The benchmarks of searches and the fit of the search's prior both run on these tables.
"""

import random
from collections import defaultdict
from dataclasses import dataclass, replace

import numpy as np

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
from tuner.search.loop import Search
from tuner.search.pool import Candidate, CandidatePool
from tuner.search.strategy import Strategy
from tuner.search.warm_start import WarmStart
from tuner.space.space import space_of_rows

BUDGET = 50
MIN_ROWS = 100
FIT_ROWS_PER_TABLE = 16
INNER_FOLDS = 3


@dataclass
class RecordedTable(Device):
    """A device that answers from one launch's recorded times."""

    family: str
    configs: list
    times_us: dict
    """By `config_key`."""
    rough_forecasts: dict
    compiled_forecasts: dict
    """By a model's name, a forecast for each of `configs`, before and after compiling."""

    @property
    def best_us(self):
        return min(self.times_us.values())

    @property
    def baseline(self):
        """The configuration that stands for the script's own, on which a search spends its first turn."""
        return random.Random(len(self.configs)).choice(self.configs)

    def time_us(self, config):
        return self.times_us[config_key(config)]

    def measure(self, config):
        return Measurement(time_us=self.time_us(config))

    def regrets(self, tried):
        """Return the logarithm of the best time so far over the table's best, after each measurement."""
        best_so_far_us = np.minimum.accumulate([self.time_us(config) for config in tried[:BUDGET]])
        padded_us = np.pad(best_so_far_us, (0, BUDGET - len(best_so_far_us)), "edge")
        return np.log(padded_us / self.best_us)


class RecordedPool(CandidatePool):
    """A pool of all a table's rows. To compile a candidate is to look up its second forecast."""

    workers = 1
    method = "cold"

    def __init__(self, table, model):
        self.space = space_of_rows(table.configs, table.configs[0])
        self.compiler = self  # A search asks its compiler only for `workers`.
        self._candidates = {}
        self._compiled_forecasts = {}
        for row, config in enumerate(table.configs):
            key = config_key(config)
            self._candidates[key] = Candidate(config, Analysis(), estimate=table.rough_forecasts[model][row])
            self._compiled_forecasts[key] = table.compiled_forecasts[model][row]

    def add(self, configs, proposer=""):
        return [self._candidates[config_key(config)] for config in configs]

    def compile(self, candidates, ahead=()):
        for candidate in candidates:
            candidate.build = Build()
            candidate.estimate = self._compiled_forecasts[config_key(candidate.config)]

    def vet(self, candidates, ahead=()):
        """Do nothing, as every row of a table is taken to be right."""

    def objection(self, candidate):
        return None

    def abandon_all(self):
        pass

    def abandon(self, candidates):
        pass


def replay_search(table, model="learned", strategy=None, warm_start=None, budget=BUDGET):
    """Run the product's search on a table, and return the finished search."""
    search = Search(
        pool=RecordedPool(table, model),
        proposers=[],
        device=table,
        on_trial=lambda trial: None,
        repeatable=True,
        warm_start=warm_start or WarmStart(),
        strategy=strategy or Strategy(),
    )
    search.run([table.baseline], budget)
    return search


def cold_samples(samples):
    """Return the samples that were timed with L2 flushed."""
    return [sample for sample in timed(samples) if sample.row.method == "cold"]


def group_by_table(samples):
    """Return the samples of each table, with one for each configuration."""
    groups = defaultdict(dict)
    for sample in samples:
        groups[sample.table][config_key(sample.row.config)] = sample
    return [list(group.values()) for group in groups.values()]


def table_of(samples, models):
    """Return the table of one launch's samples, with the forecasts of each named model."""
    rows = [sample.row for sample in samples]
    gpu = samples[0].gpu
    rough_cases = [(row.workload, row.options, None) for row in rows]
    compiled_cases = [(row.workload, row.options, row.facts) for row in rows]
    return RecordedTable(
        family=rows[0].family,
        configs=[row.config for row in rows],
        times_us={config_key(row.config): row.time_us for row in rows},
        rough_forecasts={name: model.forecast(rough_cases, gpu) for name, model in models.items()},
        compiled_forecasts={name: model.forecast(compiled_cases, gpu) for name, model in models.items()},
    )


def corpus_tables(tables_per_family, folds):
    """Return large tables of the corpus, with the forecasts of an "analytical" and a "learned" model.

    The families are split into `folds` groups. A table's learned model is trained without its group.
    """
    samples = cold_samples(load_samples([], with_corpus=True, specs=[]))
    groups_by_family = defaultdict(list)
    plain_samples = [sample for sample in samples if not sample.is_transformed]
    for group in group_by_table(plain_samples):
        if len(group) >= MIN_ROWS:
            groups_by_family[group[0].row.family].append(group)
    compiled_examples = Examples.of(subsampled(samples, FIT_ROWS_PER_TABLE), shipped(), True)
    rough_examples = Examples.of(subsampled(samples, FIT_ROWS_PER_TABLE), shipped(), False)
    analytical = choose_model("analytical")
    tables = []
    for left_out in compiled_examples.folds(folds):
        tiers = Tiers(_train_tier(compiled_examples, left_out), _train_tier(rough_examples, left_out))
        models = {"analytical": analytical, "learned": replace(analytical, tiers=tiers)}
        families = {sample.row.family for sample in compiled_examples.take(left_out).samples}
        for family in sorted(families & groups_by_family.keys()):
            groups = groups_by_family[family]
            chosen = random.Random(0).sample(groups, min(tables_per_family, len(groups)))
            tables += [table_of(group, models) for group in chosen]
    return tables


def _train_tier(examples, left_out):
    kept = examples.take(~left_out)
    return CrossFit(kept, kept.folds(INNER_FOLDS)).tier()
