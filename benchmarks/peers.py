"""Optuna and Helion on a recorded table, for comparison."""

import contextlib
import logging
import math
import random

import numpy as np
import optuna


def optuna_search(configs, time_of, sampler, budget, first=()):
    """Return the configurations tried. A proposal moves to the nearest row not yet tried."""
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    values = {name: sorted({config[name] for config in configs}) for name in configs[0]}
    axes = {name: optuna.distributions.IntDistribution(0, len(value) - 1) for name, value in values.items()}
    places = np.array(
        [[values[name].index(config[name]) for name in axes] for config in configs], dtype=float
    )
    study, tried = optuna.create_study(sampler=sampler), []
    for config in first:
        study.enqueue_trial({name: values[name].index(config[name]) for name in axes})
    for _ in range(budget):
        trial = study.ask(axes)
        row = int(np.abs(places - [trial.params[name] for name in axes]).sum(1).argmin())
        params, value = dict(zip(axes, map(int, places[row]), strict=True)), time_of(configs[row]) or math.inf
        study.tell(trial, state=optuna.trial.TrialState.FAIL)
        study.add_trial(optuna.trial.create_trial(params=params, distributions=axes, value=math.log(value)))
        places[row] = math.inf
        tried.append(configs[row])
    return tried


class _Spent(BaseException):
    """Unwinds Helion's search."""


def helion_search(configs, time_of, budget, population=10, seed=0):
    """Like `optuna_search`, for Helion 1.6's default search, which is restarted until the budget is spent.

    Its first `population` are random, and by default there are 100 of those. A row that it repeats is free.
    """
    import torch
    from helion.autotuner import EnumFragment, IntegerFragment, LFBOTreeSearch, external
    from helion.autotuner.benchmark_provider import BenchmarkProvider, BenchmarkResult

    values = {name: sorted({config[name] for config in configs}) for name in configs[0]}
    places = np.array([[values[name].index(config[name]) for name in values] for config in configs])
    tried = {}

    class Table(BenchmarkProvider):
        mutated_arg_indices = ()
        __init__ = setup = cleanup = lambda *_, **__: None

        def benchmark(self, proposals, **_):
            return [BenchmarkResult(own, print, self.time_ms(own), "ok", 0.0) for own in proposals]

        def time_ms(self, proposal):
            row = int(np.abs(places - [proposal[name] for name in values]).sum(1).argmin())
            if len(tried) == budget:
                raise _Spent
            return tried.setdefault(row, time_of(configs[row]) / 1000)

    class Search(LFBOTreeSearch):
        """It times nothing again, since a table has no noise."""

        def rebenchmark(self, *_, **__):
            pass

        def final_rebenchmark_best(self, best):
            return best

    draw = random.Random(seed)
    with contextlib.suppress(_Spent):
        while True:
            axes = {
                name: IntegerFragment(0, len(own) - 1, draw.randrange(len(own)))
                if own[1:]
                else EnumFragment((0,))
                for name, own in values.items()
            }
            settings = {"autotune_random_seed": draw.getrandbits(30), "autotune_log_level": logging.CRITICAL}
            spec, cpu = external.create_user_config_spec(axes), torch.device("cpu")
            kernel = external._ExternalKernelAdapter(
                spec, lambda _: print, (), device=cpu, autotune_progress_bar=False, **settings
            )
            search = Search(kernel, (), initial_population=population)
            search._benchmark_provider_cls = Table
            search.autotune()
    return [configs[row] for row in tried]
