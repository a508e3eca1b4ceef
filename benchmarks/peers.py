"""Optuna on a recorded table, for comparison."""

import math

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
