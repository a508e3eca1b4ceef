"""The search, for anything that can be measured: CUDA and HIP kernels, compiler flags, whole programs."""

import itertools
import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from collectors.errors import InputError
from collectors.records.config import Config, ConfigKey, Setting, config_key
from surrogate.arrays import Floats
from surrogate.model.gaussian_process import GaussianProcess, PastSearch, Points, Prior
from tuner.search.proposers import search_forecast
from tuner.space.constraints import Constraint, parse_constraint
from tuner.space.space import MAX_VALUES, Space, combinations

MAX_LISTED = 12_000
SAMPLED = 2000
OPTUNA_PROPOSALS = 160
LEADERS = 3
RANDOM_STARTS = 4
MIN_TO_STOP = 20
MODELLED_DEVIATION, UNMODELLED_DEVIATION = 0.25, 0.6
"""The standard deviation of log cost: about a user's cost model, and with no model at all."""
UNMODELLED = Prior(
    nugget=0.0, joint=1.0, single=0.4, own=0.2, slow_noise=0.1, doublings=3.2, history_deviation=0.4
)

ToldResult = tuple[Mapping[str, Setting], float | None]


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
        constraints: Iterable[str | Callable[[Config], bool]] = (),
        cost_model: Callable[[Config], float] | None = None,
        history: Iterable[Iterable[ToldResult]] = (),
        maximize: bool = False,
        least_gain: float = 0.002,
        seed: int = 0,
    ) -> None:
        self._space = _space_of(space, constraints)
        self._cost_model, self._least_gain, self._seed = cost_model, least_gain, seed
        self._sign = -1 if maximize else 1
        self._prior = Prior() if cost_model else UNMODELLED
        self._configs: list[Config] = []
        self._rows: dict[ConfigKey, int] = {}
        self._columns: list[Floats] = []
        self._values: dict[int, float | None] = {}
        self._pending: set[int] = set()
        searches = [usable for results in history if len(usable := self._usable(results)) > 1]
        self._past_searches = list(map(self._past_search, searches))
        for search in searches:
            best_first = sorted(search, key=lambda pair: self._sign * pair[1])
            self._add([config for config, _ in best_first[: SAMPLED // 10]])
        self._start()

    @property
    def best(self) -> tuple[dict[str, Setting], float] | None:
        """The best configuration that was told, with its value."""
        return next(((dict(self._configs[row]), value) for row, value in self._ranked()), None)

    @property
    def gain_left(self) -> float:
        """The share of the best value that trying every other candidate is predicted to gain."""
        return self._gain_left(self._posterior())

    def ask(self) -> dict[str, Setting] | None:
        """The next configuration to measure, or None when done. Ask again before telling to run several."""
        leaders = [self._configs[row] for row, _ in self._ranked()[:LEADERS]]
        self._add([near for leader in leaders for near in self._space.neighbours(leader)])
        if not self._untried_rows():
            self._add(self._space.sample(self._space.values, SAMPLED, f"{self._seed} {len(self._configs)}"))
        posterior, rows = self._posterior(), self._untried_rows()
        if not rows or (len(self._ranked()) >= MIN_TO_STOP and self._gain_left(posterior) < self._least_gain):
            return None
        ties = np.random.default_rng([self._seed % 2**32, len(self._values)]).random(len(rows))
        at_random = not (self._cost_model or self._past_searches) and len(self._values) < RANDOM_STARTS
        row = rows[int(np.argmax(ties if at_random else np.log(posterior.gains[rows]) + 1e-6 * ties))]
        self._pending.add(row)
        return dict(self._configs[row])

    def tell(self, config: Mapping[str, Setting], value: float | None) -> None:
        """Record the value of any configuration, asked for or not. None, an infinity or NaN is a failure."""
        if config.keys() != self._space.values.keys():
            raise InputError(f"the configuration must name exactly: {', '.join(self._space.values)}.")
        self._add([config := {name: _plain(name, config[name]) for name in self._space.values}])
        row = self._rows[config_key(config)]
        self._pending.discard(row)
        self._values[row] = float(value) if value is not None and math.isfinite(value) else None

    def _ranked(self) -> list[tuple[int, float]]:
        working = ((row, value) for row, value in self._values.items() if value is not None)
        return sorted(working, key=lambda pair: self._sign * pair[1])

    def _untried_rows(self) -> list[int]:
        return sorted(set(range(len(self._configs))) - self._values.keys() - self._pending)

    def _gain_left(self, posterior: GaussianProcess) -> float:
        return -math.expm1(-posterior.gain_left(self._untried_rows(), np.ones(len(self._configs))))

    def _start(self) -> None:
        space, seed = self._space, str(self._seed)
        listed = combinations(space.values) <= 8 * MAX_LISTED
        self._add(space.sample(space.values, MAX_LISTED if listed else SAMPLED, seed))
        if not self._configs:
            raise InputError("no configuration was found that meets the constraints. Loosen them.")
        if self._cost_model and not listed:

            def forecasts(batch: Sequence[Config]) -> list[float]:
                self._add([config for config in batch if space.allows(config)])
                return [self._log_forecast(config) if space.allows(config) else math.inf for config in batch]

            first = sorted(self._configs, key=self._log_forecast)[:: len(self._configs) // 40 + 1]
            search_forecast(space.values, first, forecasts, OPTUNA_PROPOSALS, self._seed)

    def _add(self, configs: Sequence[Config]) -> None:
        new = {key: config for config in configs if (key := config_key(config)) not in self._rows}
        if new:
            coordinates = np.array([self._space.coordinates(config) for config in new.values()])
            past_errors = [past.errors(coordinates) for past in self._past_searches]
            log_forecasts = list(map(self._log_forecast, new.values()))
            self._columns.append(np.column_stack([log_forecasts, coordinates, *past_errors]))
            self._rows.update(zip(new, range(len(self._rows), len(self._rows) + len(new)), strict=True))
            self._configs += new.values()

    def _log_forecast(self, config: Config) -> float:
        forecast = self._cost_model(dict(config)) if self._cost_model else 1.0
        if not isinstance(forecast, numbers.Real) or not 0 < forecast < math.inf:
            raise InputError(
                f"the cost model gave {forecast!r} for {dict(config)}. It must give a positive number."
            )
        return self._sign * math.log(forecast)

    def _log_costs(self, values: Sequence[float]) -> Floats:
        """Positive values are compared by ratio, and others by difference."""
        array = np.array(values)
        if array.min() > 0:
            return np.asarray(self._sign * np.log(array))
        return np.asarray(self._sign * UNMODELLED_DEVIATION * (array - array.mean()) / (array.std() or 1))

    def _usable(self, results: Iterable[ToldResult]) -> list[tuple[Config, float]]:
        names = self._space.values.keys()
        known = [
            ({name: config[name] for name in names}, value)
            for config, value in results
            if value is not None and math.isfinite(value) and names <= config.keys()
        ]
        return [(config, value) for config, value in known if self._space.contains(config)]

    def _past_search(self, results: Sequence[tuple[Config, float]]) -> PastSearch:
        configs, values = zip(*results, strict=True)
        coordinates = np.array(list(map(self._space.coordinates, configs)))
        forecasts = list(map(self._log_forecast, configs))
        return PastSearch(coordinates, self._log_costs(values), np.array(forecasts), self._prior)

    def _posterior(self) -> GaussianProcess:
        columns = np.concatenate(self._columns)
        forecasts, coordinates, past_errors = np.hsplit(
            columns, [1, columns.shape[1] - len(self._past_searches)]
        )
        deviation = MODELLED_DEVIATION if self._cost_model or self._past_searches else UNMODELLED_DEVIATION
        zeros = np.zeros(len(columns))
        points = Points(coordinates, forecasts[:, 0], zeros + deviation, zeros, zeros[:, None], past_errors)
        if not (ranked := self._ranked()):
            return GaussianProcess(points, {}, self._prior)
        logs = self._log_costs([value for _, value in ranked])
        costs = dict(zip((row for row, _ in ranked), np.exp(logs - logs[0]).tolist(), strict=True))
        costs |= {row: 1.2 * max(costs.values()) for row, value in self._values.items() if value is None}
        posterior = GaussianProcess(points, costs, self._prior)
        expected = {row: math.exp(posterior.mean[row]) for row in self._pending}
        return GaussianProcess(points, costs | expected, self._prior) if expected else posterior


def _space_of(
    space: Mapping[str, Iterable[Setting]], constraints: Iterable[str | Callable[[Config], bool]]
) -> Space:
    values = {}
    for name, given in space.items():
        listed = [] if isinstance(given, str) else list(itertools.islice(given, MAX_VALUES + 1))
        if not 0 < len(listed) <= MAX_VALUES:
            raise InputError(f"{name} must have a list of between 1 and {MAX_VALUES:,} values.")
        unique = dict.fromkeys(_plain(name, value) for value in listed)
        values[name] = tuple(unique if any(isinstance(value, str) for value in unique) else sorted(unique))
    if not values:
        raise InputError("the space is empty. Give it as {'NAME': [1, 2, 4]}.")
    checks = [
        parse_constraint(given) if isinstance(given, str) else Constraint(frozenset(values), given)
        for given in ([constraints] if isinstance(constraints, str) else constraints)
    ]
    if unknown := sorted({name for constraint in checks for name in constraint.names} - values.keys()):
        raise InputError(f"a constraint names {unknown[0]!r}, but the space has: {', '.join(values)}.")
    return Space(values, constraints=tuple(checks))


def _plain(name: str, value: object) -> Setting:
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float | str) or (isinstance(value, float) and not math.isfinite(value)):
        raise InputError(f"{name} has the value {value!r}. Values must be numbers, flags or words.")
    return value
