"""The proposers, from which a search gets its candidates.

A proposer only offers configurations to the pool, which forecasts each. The policy then decides what is
measured. A tiling is the constants of a configuration, without its compiler options. Each new tiling costs an
analysis of the kernel's IR, so proposers are sparing with tilings, and free with options.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace

from collectors.records.config import Config, ConfigKey, config_key
from perfmodel.lowering.resources import resident_programs
from perfmodel.program import Options
from tuner.search.pool import Candidate, PoolView
from tuner.space.space import MAX_VALUES, SHORT_LIST, Space, Values, combinations, distinct, tiling_of

SAMPLED_TILINGS = 176
"""How many tilings of a large space are forecast."""
NEARLY_ALL = 0.9
"""A sample that falls short of this share of `SAMPLED_TILINGS` is taken to be the whole space."""
RANDOM_TILINGS = 45
"""How many random tilings Optuna starts from."""
SMALL_SPACE_TILINGS = 5000
SMALL_SPACE_SAMPLES = 90
"""In a space of up to `SMALL_SPACE_TILINGS`, TPE soon repeats itself, and stops after this many."""
DESCENT_STEPS = 3
EXPAND_WITHIN = 1.3
"""A tiling gets all its compiler options only if its first forecasts come this close to the best."""
BATCH = 15
"""Fixed, rather than the number of cores, so that a seed gives the same candidates on every machine."""
TIGHTEST_CAP = 0.7
"""A register cap below this share of the uncapped count only causes spills."""
CAPS_OFFERED = 2


class Proposer:
    """A source of candidates for a pool. Add a new one to `default_proposers`. Both hooks default to nothing.

    What it offers must follow from its seed and its arguments alone, never from timing or the core count.
    """

    def start(self, pool: PoolView) -> None:
        """Offer the first candidates. This is called once, before any measurement."""

    def follow(self, pool: PoolView, leaders: Sequence[Candidate]) -> None:
        """Offer more before each choice, given the best measured and the most promising candidates."""


def default_proposers(seed: int) -> list[Proposer]:
    """Return the proposers that `run` and `rank` call, in order. A replay uses only its table's rows."""
    return [Sampler(seed), Neighbours()]


class Listed(Proposer):
    """A proposer of a fixed list of configurations, such as the rows of a replay table."""

    def __init__(self, configs: Sequence[Config], name: str) -> None:
        self._configs = configs
        self._name = name

    def start(self, pool: PoolView) -> None:
        pool.offer(self._configs, self._name)


class Neighbours(Proposer):
    """A local search: the proposer of the configurations next to the leaders, which sampling may miss."""

    def __init__(self) -> None:
        self._followed: set[tuple[Candidate, bool]] = set()
        """Each leader with whether it was compiled. It is followed again once its registers are known."""

    def follow(self, pool: PoolView, leaders: Sequence[Candidate]) -> None:
        new_leaders = [leader for leader in leaders if (leader, bool(leader.build)) not in self._followed]
        self._followed |= {(leader, bool(leader.build)) for leader in new_leaders}
        pool.offer_tilings(_nearby_tilings(pool.space, new_leaders), "neighbour")

        configs = []
        for leader in new_leaders:
            # Only the first leader is also varied in the parameters that have long lists of values.
            max_values = MAX_VALUES if leader is leaders[0] else SHORT_LIST
            neighbours = pool.space.neighbours(leader.config, max_values)
            configs += [config for config in neighbours if not _adds_register_cap(leader.config, config)]
        for leader in new_leaders:
            configs += _with_useful_caps(pool, leader)
        pool.offer(configs, "neighbour")


def _nearby_tilings(space: Space, leaders: Sequence[Candidate]) -> list[Config]:
    """Return the leaders' tilings that are in the space, followed by the tilings one step from those."""
    tilings = [tiling_of(leader.config) for leader in leaders]
    in_space = [tiling for tiling in tilings if space.contains(tiling)]
    nearby = list(in_space)
    for tiling in in_space:
        nearby += space.neighbours(tiling, SHORT_LIST)
    return nearby


def _adds_register_cap(leader: Config, neighbour: Config) -> bool:
    """Return whether a neighbour caps the registers of an uncapped leader. A blind cap seldom helps."""
    return not leader.get("maxnreg") and neighbour.get("maxnreg") != leader.get("maxnreg")


def _with_useful_caps(pool: PoolView, leader: Candidate) -> list[Config]:
    """Return a compiled leader with each of the loosest register caps that let more programs share an SM."""
    facts = leader.build.facts if leader.build else None
    plan = pool.plan(leader)
    if not facts or not plan:
        return []
    resident_now = resident_programs(facts, plan.warps, pool.gpu)
    capped: list[Config] = []
    for cap in map(int, pool.space.values.get("maxnreg", ())):
        if not TIGHTEST_CAP * facts.registers <= cap < facts.registers:
            continue
        config = {**leader.config, "maxnreg": cap}
        resident_with_cap = resident_programs(replace(facts, registers=cap), plan.warps, pool.gpu)
        if resident_with_cap > resident_now and pool.space.contains(config):
            capped.append(config)
    return capped[-CAPS_OFFERED:]


class Sampler(Proposer):
    """The proposer of a search's first candidates, which it finds by forecast, with no GPU time.

    A small space is offered whole. In a large one, Optuna's tree-structured Parzen estimator (TPE) minimises
    the forecast over the tilings, and a few steps of descent from the best tilings follow.
    """

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._costs: dict[ConfigKey, float] = {}
        """The best forecast of each tiling seen. Infinite if none of its candidates is usable."""

    def start(self, pool: PoolView) -> None:
        self._costs = {}
        space = pool.space
        tilings = space.tilings(SAMPLED_TILINGS + 1, str(self._seed))
        if len(tilings) < SAMPLED_TILINGS * NEARLY_ALL:
            self._offer(pool, tilings, "sample")
            return
        is_small = combinations(space.tiling_values) <= SMALL_SPACE_TILINGS
        search_forecast(
            space.tiling_values,
            first=space.tilings(RANDOM_TILINGS, str(self._seed)),
            forecasts=lambda batch: self._offer(pool, batch, "optuna"),
            count=SMALL_SPACE_SAMPLES if is_small else SAMPLED_TILINGS,
            seed=self._seed,
        )
        for _ in range(DESCENT_STEPS):
            self._descend(pool)

    def _descend(self, pool: PoolView) -> None:
        """Offer one batch of the unseen neighbours of the best tilings."""
        nearby = []
        for key in sorted(self._costs, key=lambda key: self._costs[key])[:BATCH]:
            nearby += pool.space.neighbours(dict(key), SHORT_LIST)
        unseen = [tiling for tiling in distinct(nearby) if config_key(tiling) not in self._costs]
        self._offer(pool, unseen[:BATCH], "neighbour")

    def _offer(self, pool: PoolView, tilings: Sequence[Config], name: str) -> list[float]:
        """Offer tilings under a proposer's name, and return the best forecast of each.

        Most are ruled out cheaply, at one depth of pipelining. Only the others get all their options.
        """
        space = pool.space
        at_one_depth = []
        for tiling in distinct(tilings):
            if config_key(tiling) in self._costs:
                continue
            self._costs[config_key(tiling)] = math.inf
            if space.allows(tiling) and space.plausible(tiling):
                at_one_depth += _at_usual_depth(space.expand(tiling))
        screened = pool.offer(at_one_depth, name)
        self._record_costs(screened, space)

        limit = EXPAND_WITHIN * min(self._costs.values(), default=math.inf)
        close = [candidate for candidate in screened if candidate.cost <= limit or not candidate.estimate]
        close_tilings = distinct(space.tiling(candidate.config) for candidate in close)
        self._record_costs(pool.offer_tilings(close_tilings, name), space)
        return [self._costs[config_key(tiling)] for tiling in tilings]

    def _record_costs(self, candidates: Sequence[Candidate], space: Space) -> None:
        for candidate in candidates:
            is_ruled_out = candidate.footprint_mismatch or candidate.pruned
            if candidate.estimate and not (is_ruled_out or candidate.estimate.exceeded):
                key = config_key(space.tiling(candidate.config))
                self._costs[key] = min(self._costs[key], candidate.cost)


def _at_usual_depth(configs: Sequence[Config]) -> list[Config]:
    """Return the configurations whose number of pipeline stages is nearest to the compiler's default."""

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
    """Minimise a forecast with Optuna's TPE. The caller learns what is visited through `forecasts`.

    It forecasts `first`, and then batches of proposals, until `count` configurations have been seen. A
    proposal whose forecast is infinite does not count.
    """
    import optuna

    # Optuna sees each parameter as an index into its values.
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

    def config_of(trial: optuna.Trial) -> Config:
        return {name: values[name][index] for name, index in trial.params.items()}

    seen = {config_key(config) for config in first}
    max_proposals = 3 * (count - len(first)) // 2  # TPE repeats itself, so it gets half as many again.
    for _ in range(max_proposals // BATCH + 1):
        trials = [study.ask(axes) for _ in range(BATCH)]
        batch = [config_of(trial) for trial in trials]
        for trial, config, cost in zip(trials, batch, forecasts(batch), strict=True):
            study.tell(trial, cost)
            if cost < math.inf:
                seen.add(config_key(config))
        if len(seen) >= count:
            return
