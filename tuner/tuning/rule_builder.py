"""Makes one rule from the tuned launches of a kernel that differ only in their sizes."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.launch import Launch
from collectors.records.outcomes import Status
from collectors.records.sizes import Formula, Sizes, without_grid_factors
from surrogate.arrays import Floats
from tuner.backends.registry import backend_of
from tuner.results import Trial
from tuner.rules.costs import TunedShape, binary_key, corrected, log_forecasts, spread_points
from tuner.rules.guards import GuardFinder
from tuner.rules.relations import find_relations
from tuner.rules.tree import fit_tree, leaves, renumbered
from tuner.search.final_selection import is_bitwise
from tuner.search.loop import Search
from tuner.space.space import listed_configs
from tuner.tuning.context import RunContext
from tuner.tuning.job import Job
from tuner.tuning.launch_store import rule_key, servable_config
from tuner.tuning.many_shapes import families_of
from tuner.tuning.ranks import max_ranks
from tuner.winners.rule import Bounds, Option, Rule, Split
from tuner.winners.winner import CHECK_VERSION

EXTRAPOLATION = 4
"""A rule serves sizes down to this share of the smallest that was seen, and up to this multiple."""
MAX_AXES = 6
MAX_SEEN = 16
SHORTLIST_LOSS = 0.35
"""A part-filled wave of programs can cost the best this much at sizes nearby."""
GUARD_LOSS, FAILED_LOSS = 0.02, 10.0
"""In log cost. The first lets an unguarded configuration win a near tie."""
GRACE_S = 5.0
"""How long after the time limit a rule is still begun."""


def make_rules(jobs: Sequence[Job], context: RunContext, deadline: float) -> tuple[Rule, ...]:
    """Make and store a rule for each family that has a winner. Past the deadline, earlier rules stay."""
    families = families_of(context.capture.launches)
    won = {
        family: own
        for family in families
        if (
            own := [
                job
                for job in jobs
                if job.winner and job.family == family and backend_of(job.launch).has_rules
            ]
        )
    }
    frees = context.capture.compiler.free_integers([families[family][0] for family in won])
    builders = []
    for (family, own), free in zip(won.items(), frees, strict=True):
        builder = RuleBuilder(own, families[family], free, context)
        if builder.varies and time.monotonic() > deadline + GRACE_S:
            context.warnings.append(
                f"The time was up before {own[0].name} had a rule. The same command resumes."
            )
        else:
            builders.append(builder)
    if not (context.store and builders):
        return ()
    context.observer.stage("deriving a rule for other sizes")
    rules = context.capture.compiler.turns.map(RuleBuilder.rule, builders)
    for builder, rule in zip(builders, rules, strict=True):
        context.store.save_rule(builder.key, rule)
    return tuple(filter(None, rules))


class RuleBuilder:
    """`jobs` have winners. `launches` are all that the script made, and `free` its seeds and addresses."""

    def __init__(
        self, jobs: Sequence[Job], launches: Sequence[Launch], free: Sequence[str], context: RunContext
    ) -> None:
        self._searches = [job.search for job in jobs if job.search]
        self._pool, self._free = self._searches[0].pool, tuple(free)
        self._launch = launch = self._pool.launch
        self.key, self._compiler = rule_key(launch, context), context.capture.compiler
        records = [(job.winner, job.search.trials) for job in jobs if job.winner and job.search]
        seen: list[Sizes] = [self._sizes(other.rule_inputs) for other in launches]
        if context.store and not context.request.replay:
            sites = {winner.site for winner, _ in records}
            for winner, trials in context.store.family_results(self.key, self._pool.method):
                is_current = winner.check_version == CHECK_VERSION and (
                    winner.bitwise or not self._pool.bitwise
                )
                if winner.site not in sites and winner.grid_terms == launch.details.grid_terms and is_current:
                    records.append((winner, trials))
            earlier = context.store.rule(self.key)
            seen += earlier.seen_at if earlier and earlier.grid_terms == launch.details.grid_terms else ()
        self._winners = [winner for winner, _ in records]
        self._names = dict.fromkeys(
            name for _, trials in records for trial in trials for name in trial.config
        )
        self._shapes = [
            TunedShape(self._sizes(winner.sizes), self._costs(trials, winner.config), winner.baseline_config)
            for winner, trials in records
        ]
        self._failed = {
            self._key(trial.config) for _, trials in records for trial in trials if bars_from_rule(trial)
        }
        self._seen = list(
            {config_key(sizes): sizes for sizes in (*(shape.sizes for shape in self._shapes), *seen)}.values()
        )
        self._relations = find_relations(self._seen)

    @property
    def varies(self) -> bool:
        return bool(self._relations.axes)

    def rule(self) -> Rule | None:
        """None if it would add nothing to the script's own choice."""
        launch, relations = self._launch, self._relations
        if len(relations.axes) > MAX_AXES or not launch.sizes.keys() - {*self._free} <= {
            *relations.axes,
            *relations.ties,
        }:
            return None
        limits = {axis: _widened([sizes[axis] for sizes in self._seen]) for axis in relations.axes}
        options, tree = self._fit(limits) if limits else self._only_winner()
        own = dict(self._key({}))
        if not options or (not launch.listed and all(option.config == own for option in options)):
            return None
        programs = {} if limits else {"grid.programs": Formula(math.prod(launch.key.grid))}
        baseline = self._shapes[0].baseline
        bitwise = all(self._is_bitwise(option.config, at_other_sizes=bool(limits)) for option in options)
        rank_limits = [winner.max_ranks for winner in self._winners if winner.max_ranks]
        if not bitwise and (self._pool.bitwise or max(rank_limits, default=0) > 1):
            return None  # A tree could give each rank another configuration.
        return Rule(
            launch.kernel,
            **vars(self.key),
            axes=limits,
            ties={**relations.ties, **programs},
            options=tuple(
                replace(option, config=servable_config(launch, option.config)) for option in options
            ),
            tree=tree,
            measured_at=tuple(relations.on_axes(shape.sizes) for shape in self._shapes),
            seen_at=tuple(_thinned(self._seen, relations.axes)),
            free_integers=self._free,
            grid_terms=launch.details.grid_terms,
            baseline_config=baseline,
            dtypes=launch.outline.dtypes if launch.outline else {},
            outline=launch.outline,
            check_version=CHECK_VERSION,
            bitwise=bitwise,
            max_ranks=0 if bitwise else max_ranks(launch, [launch], self._compiler),
            constants={
                name: value
                for name, value in launch.constants.items()
                if name not in (*self._names, *launch.derived, *next(iter(launch.listed), ()))
            },
        )

    def _is_bitwise(self, config: Config, at_other_sizes: bool) -> bool:
        """Return whether a configuration gives the script's own bits wherever the rule would serve it."""
        if at_other_sizes and self._may_sum_across_threads(config):
            return False  # Such a sum is laid out anew for each size, and may then give other bits.
        key = self._key(config)
        for search in self._searches:
            for trial in search.best():
                if self._key(trial.config) == key:
                    listed = listed_configs(search.pool.launch, trial.config)
                    bitwise = is_bitwise(search, trial.config, listed)
                    search.device.release()
                    return bitwise
        return any(winner.bitwise and self._key(winner.config) == key for winner in self._winners)

    def _may_sum_across_threads(self, config: Config) -> bool:
        """Look at the builds of this run. A configuration that only an earlier run measured is compiled."""
        builds = [
            candidate.build
            for search in self._searches
            for candidate in search.pool.candidates
            if candidate.build and self._key(candidate.config) == self._key(config)
        ]
        builds = builds or self._compiler.build(self._launch, [config])
        summations = [build.summation for build in builds if build.summation]
        return not summations or any(summation.folds for summation in summations)

    def _only_winner(self) -> tuple[list[Option], int]:
        return [Option(dict(key)) for key in self._shapes[0].leaders(0)[:1]], 0

    def _fit(self, limits: dict[str, Bounds]) -> tuple[list[Option], Split | int]:
        """Fit, then guard and confirm what the tree uses, and fit again with what that showed."""
        relations, shapes = self._relations, self._shapes
        baselines = {self._key(shape.baseline) for shape in shapes if shape.baseline}
        keys = dict.fromkeys(
            [*(key for shape in shapes for key in shape.leaders(SHORTLIST_LOSS)), *sorted(baselines)]
        )
        keys = {
            key: None
            for key in keys
            if key not in self._failed and any(key in shape.costs for shape in shapes)
        }
        if not (configs := [{name: dict(key)[name] for name in self._names} for key in keys]):
            return [], 0
        places = [
            *(relations.on_axes(shape.sizes) for shape in shapes),
            *spread_points(self._seen, relations.axes, len(shapes)),
        ]
        points = np.array([list(place.values()) for place in places], dtype=float)
        costs = corrected(self._forecasts(places, configs), points, shapes, configs)
        own_columns = [column for column, key in enumerate(keys) if key in baselines]
        own_costs = costs[:, own_columns].min(1) if own_columns else costs.max(1)
        finder, options = (
            GuardFinder(self._launch, self._compiler, relations, limits),
            dict[int, Option | None](),
        )
        while True:
            tree = fit_tree(relations.axes, points, costs)
            if not (new := [leaf for leaf in leaves(tree) if leaf not in options]):
                break
            guarded = self._compiler.turns.map(lambda column: self._option(configs[column], finder), new)
            for column, option in zip(new, guarded, strict=True):
                options[column] = option
                costs[:, column] = self._when_guarded(option, places, costs[:, column], own_costs)
        used = [option for leaf in leaves(tree) if (option := options[leaf])]
        return used if len(used) == len(leaves(tree)) else [], renumbered(tree, leaves(tree))

    def _when_guarded(
        self, option: Option | None, places: Sequence[Sizes], costs: Floats, own: Floats
    ) -> Floats:
        """Where a guard fails, the script's own cost. Sizes are taken to stay as round as they were seen."""
        if not option:
            return own + FAILED_LOSS
        likely = {
            axis: replace(bounds, multiple_of=1)
            if all(seen[axis] % bounds.multiple_of == 0 for seen in self._seen)
            else bounds
            for axis, bounds in option.guards.items()
        }
        barred = [bool(Option({}, likely).objection(place)) for place in places]
        return np.where(barred, own, costs) + GUARD_LOSS * bool(option.guards)

    def _forecasts(self, places: Sequence[Sizes], configs: Sequence[Config]) -> Floats:
        facts = {
            binary_key(dict(self._key(candidate.config)), workload): candidate.build.facts
            for search in self._searches
            for candidate in search.pool.candidates
            if candidate.build and candidate.build.facts and (workload := candidate.analysis.workload)
        }
        launches = [self._launch.at(self._relations.complete(place)) for place in places]
        return log_forecasts(self._pool, launches, configs, facts)

    def _option(self, config: Config, finder: GuardFinder) -> Option | None:
        """None if it fails the repeated check that catches races."""
        key = config_key(config)
        measured = [shape for shape in self._shapes if key in shape.costs]
        if not any(key in shape.leaders(0) for shape in measured):  # A winner has passed it already.
            trials = (
                (search, trial)
                for search in self._searches
                for trial in search.best()
                if self._key(trial.config) == key
            )
            if not (first := next(trials, None)) or not _confirmed(*first):
                return None
        best = min(measured, key=lambda shape: shape.costs[key] / min(shape.costs.values()))
        return Option(config, finder.guards(config, best.sizes))

    def _sizes(self, inputs: Sizes) -> dict[str, int]:
        reduced = without_grid_factors(inputs, self._launch.details.grid_terms)
        return {
            name: reduced[name] for name in self._launch.sizes if name in reduced and name not in self._free
        }

    def _key(self, config: Config) -> ConfigKey:
        """Shapes may have different spaces. What one did not tune had the script's value."""
        return config_key({name: config.get(name, self._launch.settable[name]) for name in self._names})

    def _costs(self, trials: Sequence[Trial], winner: Config) -> dict[ConfigKey, float]:
        """The winner leads, since it was timed more carefully than the trials."""
        costs = {self._key(trial.config): trial.cost for trial in trials if trial.cost}
        if (key := self._key(winner)) in costs:
            costs[key] = min(costs.values()) * (1 - 1e-9)
        return costs


def bars_from_rule(trial: Trial) -> bool:
    """The script's own choice may be too slow to time at one shape, and still the best at another."""
    too_slow = trial.status == Status.TIMEOUT and trial.proposer == "script"
    return trial.status.ran and not trial.cost and not too_slow


def _confirmed(search: Search, trial: Trial) -> bool:
    outcome = search.confirm(trial)
    search.device.release()
    return outcome.status == Status.OK


def _widened(values: Sequence[int]) -> Bounds:
    low, high = min(values), max(values)
    return Bounds(min(low, max(1, low // EXTRAPOLATION)), max(high, high * EXTRAPOLATION))


def _thinned(seen: Sequence[Sizes], axes: Sequence[str]) -> list[Sizes]:
    """The first few, and the extremes of each axis."""
    ends = [pick(seen, key=lambda sizes: sizes[axis]) for axis in axes for pick in (min, max)]
    return list({config_key(sizes): sizes for sizes in (*seen[:MAX_SEEN], *ends)}.values())
