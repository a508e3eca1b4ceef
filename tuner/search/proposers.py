"""Where candidates come from. A proposer only suggests; the policy decides what is measured."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from collectors.records.config import Config, ConfigKey, config_key
from perfmodel.lowering.resources import resident_programs
from perfmodel.program import Options
from tuner.search.pool import Candidate, PoolView
from tuner.space.space import MAX_VALUES, SHORT_LIST, Space, Values, combinations, distinct, tiling_of

SAMPLED_TILINGS = 176
RANDOM_TILINGS = 45
SMALL_SPACE_TILINGS, SMALL_SPACE_SAMPLES = 5000, 90
"""In a space of up to the first number, TPE soon repeats itself, and gives way to descent at the second."""
DESCENT_STEPS = 3
EXPAND_WITHIN = 1.3
"""A tiling gets all its compiler options only if its first forecasts come this close to the best."""
BATCH = 15
"""Fixed, rather than the number of cores, so that a seed gives the same candidates on every machine."""
TIGHTEST_CAP = 0.7
"""A register cap below this share of the uncapped count only causes spills."""


class Proposer:
    """Offers candidates to a pool. Add a new one to `default_proposers`. Both hooks default to nothing.

    What it offers must follow from its seed and its arguments alone, never from timing or the core count.
    """

    def start(self, pool: PoolView) -> None:
        """Called once, before any measurement."""

    def follow(self, pool: PoolView, leaders: Sequence[Candidate]) -> None:
        """Called before each choice, with the best measured and the most promising candidates."""


def default_proposers(seed: int) -> list[Proposer]:
    """The proposers that `run` and `rank` call, in this order. A replay uses only its table's rows."""
    return [Sampler(seed), Neighbours()]


class Listed(Proposer):
    """Offers a fixed list of configurations, such as the rows of a replay table."""

    def __init__(self, configs: Sequence[Config], name: str) -> None:
        self._configs, self._name = configs, name

    def start(self, pool: PoolView) -> None:
        pool.offer(self._configs, self._name)


class Neighbours(Proposer):
    """Local search: offers the configurations next to the leaders, which sampling may have missed."""

    def __init__(self) -> None:
        self._followed: set[tuple[Candidate, bool]] = set()

    def follow(self, pool: PoolView, leaders: Sequence[Candidate]) -> None:
        space = pool.space
        new = [candidate for candidate in leaders if (candidate, bool(candidate.build)) not in self._followed]
        self._followed |= {(candidate, bool(candidate.build)) for candidate in new}
        inside = [tiling for candidate in new if space.contains(tiling := tiling_of(candidate.config))]
        steps = [near for tiling in inside for near in space.neighbours(tiling, SHORT_LIST)]
        pool.offer_tilings([*inside, *steps], "neighbour")
        nearby: list[Config] = []
        for leader in new:
            max_values = MAX_VALUES if leader is leaders[0] else SHORT_LIST
            nearby += [
                near for near in space.neighbours(leader.config, max_values) if _keeps_cap(leader, near)
            ]
        capped = [config for leader in new for config in _capped(pool, leader)]
        pool.offer([*nearby, *capped], "neighbour")


def _keeps_cap(leader: Candidate, config: Config) -> bool:
    return config.get("maxnreg") == leader.config.get("maxnreg") or bool(leader.config.get("maxnreg"))


def _capped(pool: PoolView, leader: Candidate) -> list[Config]:
    """The leader with each of the two loosest register caps that raise its occupancy."""
    facts, plan = leader.build and leader.build.facts, pool.plan(leader)
    if not facts or not plan:
        return []
    resident = resident_programs(facts, plan.warps, pool.gpu)
    capped: Iterator[Config] = (
        {**leader.config, "maxnreg": cap}
        for cap in map(int, pool.space.values.get("maxnreg", ()))
        if TIGHTEST_CAP * facts.registers <= cap < facts.registers
        and resident < resident_programs(replace(facts, registers=cap), plan.warps, pool.gpu)
    )
    return [config for config in capped if pool.space.contains(config)][-2:]


class Sampler(Proposer):
    """Offers all of a small space. In a large one, Optuna's TPE minimises the forecast, with no GPU time."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._costs: dict[ConfigKey, float] = {}

    def start(self, pool: PoolView) -> None:
        space, forecasts, self._costs = pool.space, partial(self._forecasts, pool), {}
        if len(tilings := space.tilings(SAMPLED_TILINGS + 1, str(self._seed))) < SAMPLED_TILINGS * 0.9:
            forecasts("sample", tilings)
            return
        first = space.tilings(RANDOM_TILINGS, str(self._seed))
        small = combinations(space.tiling_values) <= SMALL_SPACE_TILINGS
        count = SMALL_SPACE_SAMPLES if small else SAMPLED_TILINGS
        search_forecast(space.tiling_values, first, partial(forecasts, "optuna"), count, self._seed)
        for _ in range(DESCENT_STEPS):
            leaders = sorted(self._costs, key=self._costs.__getitem__)[:BATCH]
            nearby = distinct(near for key in leaders for near in space.neighbours(dict(key), SHORT_LIST))
            forecasts("neighbour", [near for near in nearby if config_key(near) not in self._costs][:BATCH])

    def _forecasts(self, pool: PoolView, name: str, tilings: Sequence[Config]) -> list[float]:
        """Each tiling's best forecast. Most are ruled out cheaply, at one depth of pipelining."""
        space = pool.space
        new = [tiling for tiling in distinct(tilings) if config_key(tiling) not in self._costs]
        self._costs |= dict.fromkeys(map(config_key, new), math.inf)
        variants = [
            space.expand(tiling) for tiling in new if space.allows(tiling) and space.plausible(tiling)
        ]
        first = pool.offer([config for configs in variants for config in _at_usual_depth(configs)], name)
        self._note(first, space)
        limit = EXPAND_WITHIN * min(self._costs.values(), default=math.inf)
        close = (candidate for candidate in first if candidate.cost <= limit or not candidate.estimate)
        self._note(pool.offer_tilings(distinct(space.tiling(one.config) for one in close), name), space)
        return [self._costs[config_key(tiling)] for tiling in tilings]

    def _note(self, candidates: Sequence[Candidate], space: Space) -> None:
        for candidate in candidates:
            unusable = candidate.footprint_mismatch or candidate.pruned
            if candidate.estimate and not (unusable or candidate.estimate.exceeded):
                key = config_key(space.tiling(candidate.config))
                self._costs[key] = min(self._costs[key], candidate.cost)


def _at_usual_depth(configs: Sequence[Config]) -> list[Config]:
    def distance(config: Config) -> int:
        return abs(int(config.get("num_stages", 0)) - Options.num_stages)

    least = min(map(distance, configs), default=0)
    return [config for config in configs if distance(config) == least]


def search_forecast(
    values: Values,
    first: Sequence[Config],
    forecasts: Callable[[Sequence[Config]], list[float]],
    count: int,
    seed: int,
) -> None:
    """Forecast `first`, then what Optuna's TPE proposes, until `count` have a finite forecast."""
    import optuna

    axes: dict[str, optuna.distributions.BaseDistribution] = {
        name: optuna.distributions.IntDistribution(0, len(choices) - 1) for name, choices in values.items()
    }
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
    optuna.logging.set_verbosity(verbosity)
    for config, cost in zip(first, forecasts(first), strict=True):
        indices = {name: values[name].index(value) for name, value in config.items()}
        study.add_trial(optuna.trial.create_trial(params=indices, distributions=axes, value=cost))
    seen = set(map(config_key, first))
    # TPE repeats itself, so some batches add little.
    for _ in range(3 * (count - len(first)) // 2 // BATCH + 1):
        trials = [study.ask(axes) for _ in range(BATCH)]
        batch = [{name: values[name][index] for name, index in trial.params.items()} for trial in trials]
        for trial, config, cost in zip(trials, batch, forecasts(batch), strict=True):
            study.tell(trial, cost)
            seen |= {config_key(config)} if cost < math.inf else set()
        if len(seen) >= count:
            return
