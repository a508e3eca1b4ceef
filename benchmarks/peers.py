"""Runs the searches of Optuna and Helion on a recorded table, for comparison with ours.

Both search over positions: a parameter's value is given by its index among the table's sorted values. A table
need not hold every combination, so each proposal is moved to the nearest row.
"""

import contextlib
import logging
import math
import random

import numpy as np
import optuna

from benchmarks.configs import space_of


def optuna_search(configs, time_of, sampler, budget, first=()):
    """Return the configurations tried, starting with `first`. No row is tried twice.

    `time_of` returns a configuration's time in microseconds, or None if it fails.
    """
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    space = space_of(configs)
    axes = {name: optuna.distributions.IntDistribution(0, len(values) - 1) for name, values in space.items()}
    positions = np.array([_position(config, space) for config in configs], dtype=float)
    study = optuna.create_study(sampler=sampler)
    for config in first:
        study.enqueue_trial(dict(zip(space, _position(config, space), strict=True)))
    tried = []
    for _ in range(budget):
        proposal = study.ask(axes)
        row = _nearest_row(positions, [proposal.params[name] for name in space])
        # Optuna learns about the row that was tried, and nothing about what it proposed.
        study.tell(proposal, state=optuna.trial.TrialState.FAIL)
        params = dict(zip(space, map(int, positions[row]), strict=True))
        log_time = math.log(time_of(configs[row]) or math.inf)
        study.add_trial(optuna.trial.create_trial(params=params, distributions=axes, value=log_time))
        positions[row] = math.inf
        tried.append(configs[row])
    return tried


class _BudgetSpent(BaseException):
    """The exception that unwinds Helion's search."""


def helion_search(configs, time_of, budget, population=10, seed=0):
    """Like `optuna_search`, for Helion 1.6's default search, which is restarted until the budget is spent.

    Its first `population` are random, and by default there are 100 of those. A row that it repeats is free.
    """
    from helion.autotuner import LFBOTreeSearch
    from helion.autotuner.benchmark_provider import BenchmarkProvider, BenchmarkResult

    space = space_of(configs)
    positions = np.array([_position(config, space) for config in configs])
    times_ms_by_row = {}

    def time_ms(proposal):
        if len(times_ms_by_row) == budget:
            raise _BudgetSpent
        row = _nearest_row(positions, [proposal[name] for name in space])
        return times_ms_by_row.setdefault(row, time_of(configs[row]) / 1000)

    class TableProvider(BenchmarkProvider):
        """A source of times that reads the table, and has nothing to set up."""

        mutated_arg_indices = ()
        __init__ = setup = cleanup = lambda *_, **__: None

        def benchmark(self, proposals, **_):
            return [BenchmarkResult(proposal, print, time_ms(proposal), "ok", 0.0) for proposal in proposals]

    class NoiselessSearch(LFBOTreeSearch):
        """A search that times nothing again, since a table has no noise."""

        def rebenchmark(self, *_, **__):
            pass

        def final_rebenchmark_best(self, best):
            return best

    generator = random.Random(seed)
    with contextlib.suppress(_BudgetSpent):
        while True:
            search = NoiselessSearch(_helion_kernel(space, generator), (), initial_population=population)
            search._benchmark_provider_cls = TableProvider
            search.autotune()
    return [configs[row] for row in times_ms_by_row]


def _helion_kernel(space, generator):
    """Return a stand-in for a kernel of Helion's, with the space's axes and a random default."""
    import torch
    from helion.autotuner import EnumFragment, IntegerFragment, external

    axes = {}
    for name, values in space.items():
        if len(values) > 1:
            axes[name] = IntegerFragment(0, len(values) - 1, generator.randrange(len(values)))
        else:
            axes[name] = EnumFragment((0,))
    return external._ExternalKernelAdapter(
        external.create_user_config_spec(axes),
        lambda _: print,
        (),
        device=torch.device("cpu"),
        autotune_progress_bar=False,
        autotune_random_seed=generator.getrandbits(30),
        autotune_log_level=logging.CRITICAL,
    )


def _position(config, space):
    return [values.index(config[name]) for name, values in space.items()]


def _nearest_row(positions, position):
    return int(np.abs(positions - position).sum(1).argmin())
