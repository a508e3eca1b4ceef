"""`tuner.OptunaSampler`: lets an ordinary Optuna study use this project's search.

The sampler wraps a `Tuning`, the ask-and-tell search over lists of values. Optuna learns a study's parameters
only by running trials, so the `Tuning` is made once a trial has finished, from the parameters that all
finished trials share. Before each new trial it is told every finished one, and asked for a configuration.
"""

import threading
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np
from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.search_space import IntersectionSearchSpace
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from collectors.errors import InputError
from collectors.records.config import Config, Setting
from tuner.search.ask_tell import ToldResult, Tuning, UserConstraint

GRID_POINTS = 129
"""The number of values searched in a range that is continuous or has more steps than this."""
_FINISHED = (TrialState.COMPLETE, TrialState.PRUNED, TrialState.FAIL)


class OptunaSampler(BaseSampler):
    """An Optuna sampler that takes `Tuning`'s arguments.

    The first trial is random, and so are the parameters that only some trials use.
    """

    def __init__(
        self,
        *,
        constraints: Iterable[UserConstraint] = (),
        cost_model: Callable[[Config], float] | None = None,
        history: Iterable[Iterable[ToldResult]] = (),
        seed: int = 0,
    ) -> None:
        self._constraints = list(constraints)
        self._cost_model = cost_model
        self._history = [list(results) for results in history]
        self._seed = seed
        self._random = RandomSampler(seed % 2**32)
        self._lock = threading.Lock()
        self._common = IntersectionSearchSpace()
        self._tuning: Tuning | None = None
        self._tuning_space: Mapping[str, BaseDistribution] = {}
        """The search space for which `_tuning` was made."""

    def __getstate__(self) -> dict[str, object]:
        """Leave out what cannot be pickled with a study. The search is rebuilt from the study's trials."""
        return vars(self) | {"_lock": None, "_tuning": None}

    def __setstate__(self, state: dict[str, object]) -> None:
        vars(self).update(state, _lock=threading.Lock())
        # A study that an earlier release pickled has the constructor's arguments in one dictionary.
        for name, value in vars(self).pop("_options", {}).items():
            setattr(self, f"_{name}", value)

    def infer_relative_search_space(self, study: Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        """Return the parameters that all finished trials share. The search chooses those together."""
        if len(study.directions) > 1:
            raise InputError("this sampler takes one objective. Combine them into one number.")
        with self._lock:
            return self._common.calculate(study)

    def sample_relative(
        self, study: Study, trial: FrozenTrial, search_space: dict[str, BaseDistribution]
    ) -> dict[str, object]:
        """Return the search's next configuration. An empty one leaves the choice to chance."""
        if not search_space:
            return {}
        with self._lock:
            tuning = self._tuning_for(study, search_space)
            for finished in study.get_trials(deepcopy=False, states=_FINISHED):
                if search_space.keys() <= finished.params.keys():
                    config = {name: _as_setting(finished.params[name]) for name in search_space}
                    tuning.tell(config, finished.value if finished.state == TrialState.COMPLETE else None)
            asked = tuning.ask() or {}
        return {name: _as_choice(search_space[name], value) for name, value in asked.items()}

    def sample_independent(
        self, study: Study, trial: FrozenTrial, param_name: str, param_distribution: BaseDistribution
    ) -> object:
        """Return a random value for a parameter that the search does not cover."""
        return self._random.sample_independent(study, trial, param_name, param_distribution)

    def _tuning_for(self, study: Study, search_space: Mapping[str, BaseDistribution]) -> Tuning:
        """Return the search, made anew if the study's shared parameters have changed."""
        if not self._tuning or self._tuning_space != search_space:
            self._tuning = Tuning(
                {name: _values_of(distribution) for name, distribution in search_space.items()},
                constraints=self._constraints,
                cost_model=self._cost_model,
                history=self._history,
                maximize=study.direction == StudyDirection.MAXIMIZE,
                least_gain=0.0,  # The study decides when to stop.
                seed=self._seed,
            )
            self._tuning_space = search_space
        return self._tuning


def _values_of(distribution: BaseDistribution) -> Sequence[Setting]:
    """Return a distribution's choices, or an even grid over its range."""
    if isinstance(distribution, CategoricalDistribution):
        return [_as_setting(choice) for choice in distribution.choices]
    assert isinstance(distribution, IntDistribution | FloatDistribution)
    low = distribution.low
    high = distribution.high
    spaced = np.geomspace if distribution.log else np.linspace
    points = spaced(low, high, GRID_POINTS)
    if step := distribution.step:
        points = low + np.round((points - low) / step) * step
    number_type = int if isinstance(distribution, IntDistribution) else float
    return sorted({number_type(point) for point in np.clip(points, low, high)})


def _as_setting(choice: object) -> Setting:
    """Return a value that `Tuning` accepts. Any other choice, such as None, goes by its `repr`."""
    return choice if isinstance(choice, int | float | str) else repr(choice)


def _as_choice(distribution: BaseDistribution, value: Setting) -> object:
    """Undo `_as_setting`."""
    if isinstance(distribution, CategoricalDistribution):
        for choice in distribution.choices:
            if _as_setting(choice) == value:
                return choice
    return value
