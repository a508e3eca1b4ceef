"""Where candidates come from. A proposer only suggests; the policy decides what is measured."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from collectors.launch import Config, config_key
from perfmodel.lowering.resources import resident_programs
from tuner.search.pool import Candidate, Pool
from tuner.space.space import MAX_VALUES, SHORT_LIST, Values, tiling_of

SAMPLED_TILINGS = 176
RANDOM_TILINGS = 48
BATCH = 16
"""Fixed, rather than the number of cores, so that a seed means the same on every machine."""
TIGHTEST_CAP = 0.7
"""A cap on registers below this share of what the compiler wants only makes it spill."""


class Proposer:
    """Offers candidates to a pool. Both hooks do nothing by default."""

    def start(self, pool: Pool) -> None:
        """Called once, before any measurement."""

    def follow(self, pool: Pool, leaders: Sequence[Candidate]) -> None:
        """Called before each choice, with the best measured and the most promising candidates."""


class Listed(Proposer):
    """A given list, such as a replay table's."""

    def __init__(self, configs: Sequence[Config], name: str) -> None:
        self._configs, self._name = configs, name

    def start(self, pool: Pool) -> None:
        pool.offer(self._configs, self._name)


class Neighbours(Proposer):
    """Steps from the leaders to the configurations next to them, which sampling may have missed."""

    def __init__(self) -> None:
        self._followed: set[tuple[Candidate, bool]] = set()

    def follow(self, pool: Pool, leaders: Sequence[Candidate]) -> None:
        space = pool.space
        new = [candidate for candidate in leaders if (candidate, bool(candidate.build)) not in self._followed]
        self._followed |= {(candidate, bool(candidate.build)) for candidate in new}
        inside = [tiling for candidate in new if space.holds(tiling := tiling_of(candidate.config))]
        steps = [near for tiling in inside for near in space.neighbours(tiling, SHORT_LIST)]
        pool.offer_tilings([*inside, *steps], "neighbour")
        nearby = [
            near
            for candidate in new
            for near in space.neighbours(
                candidate.config, MAX_VALUES if candidate is leaders[0] else SHORT_LIST
            )
            if _keeps_cap(candidate, near)
        ]
        pool.offer(
            [*nearby, *(capped for candidate in new for capped in _capped(pool, candidate))], "neighbour"
        )


def _keeps_cap(leader: Candidate, config: Config) -> bool:
    return config.get("maxnreg") == leader.config.get("maxnreg") or bool(leader.config.get("maxnreg"))


def _capped(pool: Pool, leader: Candidate) -> list[Config]:
    """The leader with each cap on registers that lets more programs share an SM."""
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
    return [config for config in capped if pool.space.holds(config)][-2:]


class Sampler(Proposer):
    """Lists a small space. In a large one, Optuna searches the forecast, which costs no GPU time."""

    def __init__(self, seed: int) -> None:
        self._seed = seed

    def start(self, pool: Pool) -> None:
        space = pool.space
        if len(tilings := space.tilings(SAMPLED_TILINGS + 1, str(self._seed))) < SAMPLED_TILINGS * 0.9:
            pool.offer_tilings(tilings, "sample")
            return

        def forecasts(batch: Sequence[Config]) -> list[float]:
            wanted = [config for config in batch if space.allows(config) and space.plausible(config)]
            best = dict.fromkeys(map(config_key, batch), math.inf)
            for candidate in pool.offer_tilings(wanted, "optuna"):
                if candidate.estimate and not (
                    candidate.footprint_mismatch or candidate.pruned or candidate.estimate.exceeded
                ):
                    key = config_key(tiling_of(candidate.config))
                    best[key] = min(best[key], candidate.cost)
            return [best[config_key(config)] for config in batch]

        first = space.tilings(RANDOM_TILINGS, str(self._seed))
        search_forecast(space.tiling_values, first, forecasts, SAMPLED_TILINGS, self._seed)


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
        name: optuna.distributions.IntDistribution(0, len(value) - 1) for name, value in values.items()
    }
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed % 2**32))
    optuna.logging.set_verbosity(verbosity)
    for config, cost in zip(first, forecasts(first), strict=True):
        places = {name: values[name].index(value) for name, value in config.items()}
        study.add_trial(optuna.trial.create_trial(params=places, distributions=axes, value=cost))
    seen = set(map(config_key, first))
    for _ in range(3 * count // 2 // BATCH):  # TPE repeats itself, so some batches add little.
        trials = [study.ask(axes) for _ in range(BATCH)]
        batch = [{name: values[name][at] for name, at in trial.params.items()} for trial in trials]
        for trial, config, cost in zip(trials, batch, forecasts(batch), strict=True):
            study.tell(trial, cost)
            seen |= {config_key(config)} if cost < math.inf else set()
        if len(seen) >= count:
            return
