"""`tuner.Tuning`: the search, for anything that a user can measure, such as compiler flags or a program.

It runs the same `Optimizer` as `tuner run`. A user's cost model, if there is one, takes the place of the
kernel forecasts. A small space is listed whole. Of a large one, the optimizer sees a random sample, the best
that Optuna finds on the cost model, and the neighbours of the best results as those come in.
"""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from collectors.errors import InputError
from collectors.records.config import Config, ConfigKey, Setting, config_key
from surrogate.arrays import Floats
from surrogate.model.gaussian_process import PastSearch, Prior
from tuner.search.budget import Budget
from tuner.search.optimizer import Optimizer, PointForecasts, Posterior
from tuner.search.proposers import search_forecast
from tuner.space.constraints import Constraint, parse_constraint
from tuner.space.space import DRAWS_PER_SAMPLE, MAX_VALUES, Space, combinations

MAX_LISTED = 12_000
"""The most configurations taken from a space that is small enough to go through."""
SAMPLED = 2000
"""The size of a sample of a larger space."""
BEST_OF_PAST_SEARCH = 200
"""How many of each earlier search's best configurations are considered from the start."""
OPTUNA_STARTS = 40
OPTUNA_PROPOSALS = 160
"""Optuna starts from `OPTUNA_STARTS` configurations, and stops once it has seen this many."""
LEADERS = 3
"""The neighbours of this many of the best results are considered."""
RANDOM_STARTS = 4
"""With neither a cost model nor a history, this many configurations are first chosen at random."""
MIN_TO_STOP = 20
"""The search does not stop by itself with fewer results than this."""
FAILURE_PENALTY = 1.2
"""A failure counts as this many times the worst cost so far, which steers the search away from it."""
TIE_BREAK = 1e-6
"""The scale of the noise that is added to log gains."""
MODELLED_DEVIATION = 0.25
"""The standard deviation of log cost about a user's cost model."""
UNMODELLED_DEVIATION = 0.6
"""The standard deviation of log cost with no model at all."""
UNMODELLED = Prior(
    drift=0.0,
    nugget=0.0,
    joint=1.0,
    single=0.4,
    independent=0.2,
    slow_noise=0.1,
    doublings=3.2,
    history_deviation=0.4,
)

ToldResult = tuple[Mapping[str, Setting], float | None]
"""A configuration with its value, or with None if it failed."""
UserConstraint = str | Callable[[Config], bool]


class Tuning:
    """Ask for a configuration, measure it, and tell the result. The same results give the same sequence.

    `cost_model` gives any positive number that is roughly in proportion to the value to minimise.
    Each entry of `history` holds the results of one earlier search, such as on another GPU.
    `ask` gives None once all the rest are expected to gain less than `least_gain`.
    """

    def __init__(
        self,
        space: Mapping[str, Iterable[Setting]],
        *,
        constraints: Iterable[UserConstraint] = (),
        cost_model: Callable[[Config], float] | None = None,
        history: Iterable[Iterable[ToldResult]] = (),
        maximize: bool = False,
        least_gain: float = 0.002,
        seed: int = 0,
    ) -> None:
        self._space = _checked_space(space, constraints)
        self._cost_model = cost_model
        self._least_gain = least_gain
        self._seed = seed
        self._sign = -1 if maximize else 1
        """A value times this is to be minimised."""

        # The optimizer's points are indices into `_configs`.
        self._configs: list[Config] = []
        self._log_forecasts: list[float] = []
        self._index_of: dict[ConfigKey, int] = {}

        prior = Prior() if cost_model else UNMODELLED
        usable_history = [results for results in map(self._usable_results, history) if len(results) > 1]
        past_searches = [self._past_search(results, prior) for results in usable_history]
        self._has_hints = bool(cost_model or past_searches)
        self._optimizer: Optimizer[int] = Optimizer(prior, Budget(), past_searches, self._costs)
        for results in usable_history:
            best_first = sorted(results, key=lambda result: self._sign * result[1])
            self._add([config for config, _ in best_first[:BEST_OF_PAST_SEARCH]])
        self._add_first_configs()

    @property
    def best(self) -> tuple[dict[str, Setting], float] | None:
        """The best configuration that was told, with its value."""
        ranked = self._ranked(self._optimizer.values)
        if not ranked:
            return None
        index, value = ranked[0]
        return dict(self._configs[index]), value

    @property
    def gain_left(self) -> float:
        """The share of the best value that trying every other candidate is predicted to gain."""
        return _share_left(self._posterior())

    def ask(self) -> dict[str, Setting] | None:
        """Return the next configuration to measure, or None when done. Ask again to run several at once."""
        self._add_next_configs()
        posterior = self._posterior()
        may_stop = len(self._ranked(self._optimizer.values)) >= MIN_TO_STOP
        if may_stop and _share_left(posterior) < self._least_gain:
            return None
        index = self._optimizer.ask(posterior, self._choose)
        return None if index is None else dict(self._configs[index])

    def tell(self, config: Mapping[str, Setting], value: float | None) -> None:
        """Record the value of any configuration, asked for or not. None, an infinity or NaN is a failure."""
        names = self._space.values.keys()
        if config.keys() != names:
            raise InputError(f"the configuration must name exactly: {', '.join(names)}.")
        plain_config = {name: _plain_setting(name, config[name]) for name in names}
        self._add([plain_config])
        index = self._index_of[config_key(plain_config)]
        if value is None or not math.isfinite(value):
            self._optimizer.tell(index, None)
        else:
            self._optimizer.tell(index, float(value))

    # Which configurations the optimizer sees.

    def _add_first_configs(self) -> None:
        space = self._space
        is_small = combinations(space.values) <= DRAWS_PER_SAMPLE * MAX_LISTED
        self._add(space.sample(space.values, MAX_LISTED if is_small else SAMPLED, str(self._seed)))
        if not self._configs:
            raise InputError("no configuration was found that meets the constraints. Loosen them.")
        if self._cost_model and not is_small:
            self._add_best_by_cost_model()

    def _add_best_by_cost_model(self) -> None:
        """Let Optuna minimise the cost model, and add every configuration that it visits."""
        allows = self._space.allows

        def add_and_forecast(batch: Sequence[Config]) -> list[float]:
            self._add([config for config in batch if allows(config)])
            return [self._log_forecast(config) if allows(config) else math.inf for config in batch]

        stride = len(self._configs) // OPTUNA_STARTS + 1
        starts = sorted(self._configs, key=self._log_forecast)[::stride]
        search_forecast(self._space.values, starts, add_and_forecast, OPTUNA_PROPOSALS, self._seed)

    def _add_next_configs(self) -> None:
        """Add the neighbours of the best results, and a new sample if nothing is left to try."""
        space = self._space
        neighbours: list[Config] = []
        for index, _ in self._ranked(self._optimizer.values)[:LEADERS]:
            neighbours += space.neighbours(self._configs[index])
        self._add(neighbours)
        if not any(map(self._optimizer.is_untried, range(len(self._configs)))):
            self._add(space.sample(space.values, SAMPLED, f"{self._seed} {len(self._configs)}"))

    def _add(self, configs: Sequence[Config]) -> None:
        """Place the configurations that the optimizer does not know yet."""
        by_key = {config_key(config): config for config in configs}
        new = {key: config for key, config in by_key.items() if key not in self._index_of}
        if not new:
            return
        coordinates = np.array([self._space.coordinates(config) for config in new.values()])
        log_forecasts = [self._log_forecast(config) for config in new.values()]
        indices = range(len(self._configs), len(self._configs) + len(new))
        self._optimizer.place(indices, coordinates)
        self._index_of.update(zip(new, indices, strict=True))
        self._configs += new.values()
        self._log_forecasts += log_forecasts

    # What the optimizer is told of them.

    def _posterior(self) -> Posterior[int]:
        count = len(self._configs)
        deviation = MODELLED_DEVIATION if self._has_hints else UNMODELLED_DEVIATION
        forecasts = PointForecasts(
            points=range(count),
            log_costs=np.array(self._log_forecasts),
            deviations=np.full(count, deviation),
            uncompiled=np.zeros(count),
            features=np.zeros((count, 1)),
            success_chances=np.ones(count),
        )
        return self._optimizer.posterior(forecasts)

    def _choose(self, posterior: Posterior[int]) -> int:
        """Choose the largest gain, with ties broken at random. With no hints, the first few are random."""
        told_count = len(self._optimizer.values)
        noise = np.random.default_rng([self._seed % 2**32, told_count]).random(len(posterior.untried))
        if told_count < RANDOM_STARTS and not self._has_hints:
            merits = noise
        else:
            merits = np.log(posterior.gains) + TIE_BREAK * noise
        return posterior.untried[int(np.argmax(merits))]

    def _log_forecast(self, config: Config) -> float:
        forecast = self._cost_model(dict(config)) if self._cost_model else 1.0
        if not isinstance(forecast, numbers.Real) or not 0 < forecast < math.inf:
            raise InputError(
                f"the cost model gave {forecast!r} for {dict(config)}. It must give a positive number."
            )
        return self._sign * math.log(forecast)

    def _ranked(self, values: Mapping[int, float | None]) -> list[tuple[int, float]]:
        """Return the index and the value of each configuration that worked, best first."""
        working = [(index, value) for index, value in values.items() if value is not None]
        return sorted(working, key=lambda result: self._sign * result[1])

    def _costs(self, values: Mapping[int, float | None]) -> dict[int, float]:
        """Turn the told values into positive costs to minimise, with 1 for the best. Failures are last."""
        ranked = self._ranked(values)
        if not ranked:
            return {}
        log_costs = self._log_costs([value for _, value in ranked])
        relative_costs = np.exp(log_costs - log_costs[0]).tolist()
        costs = {index: cost for (index, _), cost in zip(ranked, relative_costs, strict=True)}
        failure_cost = FAILURE_PENALTY * max(relative_costs)
        return costs | {index: failure_cost for index, value in values.items() if value is None}

    def _log_costs(self, values: Sequence[float]) -> Floats:
        """Put values on the optimizer's log scale: by ratio if all are positive, or else by difference."""
        array = np.array(values)
        if array.min() > 0:
            return np.asarray(self._sign * np.log(array))
        return np.asarray(self._sign * UNMODELLED_DEVIATION * (array - array.mean()) / (array.std() or 1))

    # Earlier searches.

    def _usable_results(self, results: Iterable[ToldResult]) -> list[tuple[Config, float]]:
        """Return the results of an earlier search that worked, and that lie in this space."""
        names = self._space.values.keys()
        usable: list[tuple[Config, float]] = []
        for told_config, value in results:
            if value is None or not math.isfinite(value) or not names <= told_config.keys():
                continue
            config = {name: told_config[name] for name in names}
            if self._space.contains(config):
                usable.append((config, value))
        return usable

    def _past_search(self, results: Sequence[tuple[Config, float]], prior: Prior) -> PastSearch:
        coordinates = np.array([self._space.coordinates(config) for config, _ in results])
        log_costs = self._log_costs([value for _, value in results])
        log_forecasts = np.array([self._log_forecast(config) for config, _ in results])
        return PastSearch(coordinates, log_costs, log_forecasts, prior)


def _share_left(posterior: Posterior[int]) -> float:
    """Return the gain that is left, as a share of the best value instead of in log cost."""
    return -math.expm1(-posterior.gain_left)


def _checked_space(space: Mapping[str, Iterable[Setting]], constraints: Iterable[UserConstraint]) -> Space:
    """Turn a user's space and constraints into a `Space`. Raise InputError if they make no sense."""
    values = {name: _checked_values(name, given) for name, given in space.items()}
    if not values:
        raise InputError("the space is empty. Give it as {'NAME': [1, 2, 4]}.")
    if isinstance(constraints, str):
        constraints = [constraints]
    parsed = []
    named: set[str] = set()
    for given in constraints:
        if isinstance(given, str):
            constraint = parse_constraint(given)
        else:
            constraint = Constraint(names=frozenset(values), holds=given)
        parsed.append(constraint)
        named |= constraint.names
    if unknown := sorted(named - values.keys()):
        raise InputError(f"a constraint names {unknown[0]!r}, but the space has: {', '.join(values)}.")
    return Space(values, constraints=tuple(parsed))


def _checked_values(name: str, given: Iterable[Setting]) -> tuple[Setting, ...]:
    """Return one parameter's distinct values. Numbers are sorted, and a list with words keeps its order."""
    listed = [] if isinstance(given, str) else list(itertools.islice(given, MAX_VALUES + 1))
    if not 0 < len(listed) <= MAX_VALUES:
        raise InputError(f"{name} must have a list of between 1 and {MAX_VALUES:,} values.")
    unique = dict.fromkeys(_plain_setting(name, value) for value in listed)
    if any(isinstance(value, str) for value in unique):
        return tuple(unique)
    return tuple(sorted(unique))


def _plain_setting(name: str, value: object) -> Setting:
    """Return a value as a Python number, flag or word. Raise InputError if it is none of those."""
    if isinstance(value, np.generic):
        value = value.item()
    if not isinstance(value, int | float | str) or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"{name} has the value {value!r}. Values must be numbers, flags or words.")
    return value
