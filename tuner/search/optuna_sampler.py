"""`Tuning` as a sampler for an ordinary Optuna study."""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.search_space import IntersectionSearchSpace
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from collectors.errors import InputError
from collectors.records.config import Config, Setting
from tuner.search.ask_tell import ToldResult, Tuning

GRID_POINTS = 129
"""The number of values searched in a range that is continuous or has more steps than this."""
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


class OptunaSampler(BaseSampler):
    """Takes `Tuning`'s arguments. The first trial, and parameters that only some trials use, are random."""

    def __init__(
        self,
        *,
        constraints: Iterable[str | Callable[[Config], bool]] = (),
        cost_model: Callable[[Config], float] | None = None,
        history: Iterable[Iterable[ToldResult]] = (),
        seed: int = 0,
    ) -> None:
        self._options: dict[str, Any] = {
            "constraints": list(constraints),
            "cost_model": cost_model,
            "history": [list(results) for results in history],
            "seed": seed,
        }
        self._random, self._lock = RandomSampler(seed % 2**32), threading.Lock()
        self._common = IntersectionSearchSpace()
        self._tuning: tuple[Mapping[str, BaseDistribution], Tuning] | None = None

    def __getstate__(self) -> dict[str, Any]:
        """Optuna's users pickle their studies. The search is rebuilt from the study's trials."""
        return vars(self) | {"_lock": None, "_tuning": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        if len(study.directions) > 1:
            raise InputError("this sampler takes one objective. Combine them into one number.")
        with self._lock:
            return self._common.calculate(study)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, Any]:
        if not search_space:
            return {}
        with self._lock:
            if not self._tuning or self._tuning[0] != search_space:
                space = {name: _values(distribution) for name, distribution in search_space.items()}
                maximize = study.direction == StudyDirection.MAXIMIZE
                self._tuning = search_space, Tuning(space, maximize=maximize, least_gain=0.0, **self._options)
            tuning = self._tuning[1]
            for finished in study.get_trials(deepcopy=False, states=_FINISHED):
                if search_space.keys() <= finished.params.keys():
                    config = {name: _setting(finished.params[name]) for name in search_space}
                    tuning.tell(config, finished.value if finished.state == TrialState.COMPLETE else None)
            return {name: _choice(search_space[name], value) for name, value in (tuning.ask() or {}).items()}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> Any:
        return self._random.sample_independent(study, trial, param_name, param_distribution)


def _values(distribution: BaseDistribution) -> Sequence[Setting]:
    if isinstance(distribution, CategoricalDistribution):
        return list(map(_setting, distribution.choices))
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low, high, step = distribution.low, distribution.high, distribution.step
    points = (np.geomspace if distribution.log else np.linspace)(low, high, GRID_POINTS)
    if step:
        points = low + np.round((points - low) / step) * step
    kind = int if isinstance(distribution, IntDistribution) else float
    return sorted(set(map(kind, np.clip(points, low, high))))


def _setting(choice: object) -> Setting:
    return choice if isinstance(choice, int | float | str) else repr(choice)


def _choice(distribution: BaseDistribution, value: Setting) -> Any:
    choices = distribution.choices if isinstance(distribution, CategoricalDistribution) else ()
    return next((choice for choice in choices if _setting(choice) == value), value)
