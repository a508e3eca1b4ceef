"""Chooses the variants for each round of a search of transformations.

A *move* is a few transformations that belong together. A *variant* is a configuration joined with
transformations, and the *plain* candidate is the best configuration with none.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.transformations import Transformed, joined, split
from collectors.transforms.sizes import FIXED
from tuner.search.loop import Search
from tuner.search.moves import Moves, accumulated, kind_of
from tuner.search.pool import Candidate, CandidatePool
from tuner.space.space import SHORT_LIST, distinct

PROPOSER = "transformation"
MIN_GAIN = 1.01
"""A variant helps if it is this many times as fast as the best configuration."""
MIN_GAIN_TO_ADD = 0.97
"""A move that is slower than this by itself is not added to others."""
MAX_FORECAST_LOSS = 1.5
"""A variant whose forecast is this many times the best configuration's is not tried."""
MAX_SINGLES = 14
SINGLES_SHARE = 0.5
NEARBY_SHARE = 0.25
"""The shares of the budget that the first round gives to single moves, and to nearby configurations."""
MAX_NEARBY = 6
MAX_ADDITIONS = 5
"""A round tries at most so many nearby configurations, and so many further moves."""
RUNNERS_UP = 3
REMEMBERED_SHAPES = 2


class VariantChooser:
    """Proposes variants of the `plain` candidate of a finished `search`, and forecasts them in `pool`."""

    def __init__(self, search: Search, pool: CandidatePool, moves: Moves, plain: Candidate) -> None:
        self._search = search
        self._pool = pool
        self._moves = moves
        self._plain = plain

    def remembered(self, of_other_shapes: Sequence[Transformed]) -> list[Config]:
        """Return the other shapes' transformations, on their own configurations and on this shape's best."""
        best_config = self._plain.config
        variants = []
        for other in of_other_shapes[-REMEMBERED_SHAPES:]:
            own_config = {name: other.config.get(name, value) for name, value in best_config.items()}
            configs = self._allowed(distinct([own_config, best_config]))
            variants += self._moves.carried_to(configs, other.transformations)
        return self._plausible(distinct(variants))

    def first(self) -> list[Config]:
        """Return single moves, with one of each kind ahead of any second, and then fixed integers nearby."""
        best_config = self._plain.config
        [offered] = self._moves.of([best_config])
        singles = [joined(best_config, move) for move in offered]
        fixed = [
            joined(config, move) for move in offered if FIXED in move for config in self._near(best_config)
        ]
        self._analyse([*singles, *fixed])
        by_kind = defaultdict(list)
        for single in self._plausible(singles):
            by_kind[kind_of(split(single)[1])].append(single)
        budget_left = self._search.budget_left
        single_count = min(MAX_SINGLES, max(len(by_kind), math.ceil(SINGLES_SHARE * budget_left)))
        nearby_count = min(MAX_NEARBY, math.floor(NEARBY_SHARE * budget_left))
        return _in_turn(*by_kind.values())[:single_count] + self._plausible(fixed)[:nearby_count]

    def around(self, leader: Config, gains: Mapping[ConfigKey, float]) -> list[Config]:
        """Return the fastest variant with further moves, and on other configurations.

        `gains` has the speed-up of each variant that has been tried, which is 0 if it failed.
        """

        def untried(variants: Sequence[Config]) -> list[Config]:
            return [variant for variant in distinct(variants) if config_key(variant) not in gains]

        config, transformations = split(leader)
        nearby = untried(self._moves.carried_to(self._near(config), transformations))
        extended = untried(self._extended(leader, gains))[:MAX_ADDITIONS]
        self._analyse([*extended, *nearby])
        plausible = self._plausible(extended)
        extended = [variant for variant in extended if variant in plausible]
        return _in_turn(extended, self._plausible(nearby)[:MAX_NEARBY])

    def _extended(self, leader: Config, gains: Mapping[ConfigKey, float]) -> list[Config]:
        """Return a variant with all the moves that helped by themselves, and then with one more at a time."""

        def gain_alone(move: Config) -> float:
            return gains.get(config_key(joined(self._plain.config, move)), 1.0)

        config, _ = split(leader)
        [offered] = self._moves.of([self._plain.config])
        ranked = sorted(offered, key=gain_alone, reverse=True)
        helpful = [joined(config, move) for move in ranked if gain_alone(move) >= MIN_GAIN]
        wanted = accumulated([leader, *helpful])[-1:]
        for move in ranked:
            if gain_alone(move) >= MIN_GAIN_TO_ADD:
                wanted += accumulated([leader, joined(config, move)])
        variants = []
        for variant in wanted:  # The moves were offered for another configuration than the leader's.
            variants += self._moves.carried_to([config], split(variant)[1])
        return variants

    def _near(self, config: Config) -> list[Config]:
        """Return the runners-up of the search, and a configuration's own neighbours."""
        space = self._search.pool.space
        runners_up = [trial.config for trial in self._search.best()[:RUNNERS_UP]]
        kept_names = [*space.rare_defaults, *filter(self._has_only_failed, space.tiling_values)]
        neighbours = [
            neighbour
            for neighbour in space.neighbours(config, SHORT_LIST)
            if all(neighbour[name] == config[name] for name in kept_names)
        ]
        return self._allowed([other for other in distinct([*runners_up, *neighbours]) if other != config])

    def _has_only_failed(self, name: str) -> bool:
        """Return whether a constant has been given other values than the script's, and never with success."""
        own_value = self._pool.launch.constants.get(name)
        changing = [trial for trial in self._search.trials if trial.config[name] != own_value]
        return bool(changing) and not any(trial.cost for trial in changing)

    def _allowed(self, configs: Sequence[Config]) -> list[Config]:
        """Return the configurations against which nothing is known."""
        pool = self._search.pool
        failed = [trial.config for trial in self._search.trials if not trial.cost]
        return [
            candidate.config
            for candidate in pool.add([config for config in configs if pool.space.contains(config)], PROPOSER)
            if not (candidate.pruned or candidate.footprint_mismatch or candidate.found_wrong)
            and not (candidate.rejection or pool.objection(candidate) or candidate.config in failed)
        ]

    def _analyse(self, variants: Sequence[Config]) -> None:
        """Forecast variants side by side. Most will be measured, so spare cores start to compile them."""
        self._pool.compiler.build_until(self._pool.launch, [], math.inf, ahead=variants)
        self._pool.add(variants)

    def _plausible(self, variants: Sequence[Config]) -> list[Config]:
        return [candidate.config for candidate in promising(self._pool.add(variants), self._plain)]


def promising(candidates: Sequence[Candidate], plain: Candidate) -> list[Candidate]:
    """Return the variants that the compiler takes and that the model does not rule out, best first."""
    accepted = [candidate for candidate in candidates if not candidate.rejection]
    plausible = [candidate for candidate in accepted if not candidate.cost > MAX_FORECAST_LOSS * plain.cost]
    return sorted(plausible, key=lambda candidate: candidate.cost)


def _in_turn(*queues: Sequence[Config]) -> list[Config]:
    """Return the first of each queue, then the second of each, and so on."""
    return [variant for row in itertools.zip_longest(*queues) for variant in row if variant]
