"""Gathers all that was measured of one family, from this run and from the store, for a rule to be built on.

A family is the launches of one kernel that differ only in their sizes. Its shapes may have been searched in
different spaces. So configurations are compared by `FamilyResults.key`, which names the same parameters for
all of them.
"""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.launch import Launch
from collectors.records.outcomes import Status
from collectors.records.sizes import Sizes, doublings_between, without_grid_factors
from tuner.results import Trial
from tuner.rules.coincidences import tested_relations
from tuner.rules.costs import TunedShape
from tuner.search.loop import Search
from tuner.search.pool import Candidate
from tuner.tuning.context import Mode, RunContext
from tuner.tuning.launch_store import rule_key
from tuner.tuning.winner_choice import WinnerChoice
from tuner.winners.winner import CHECK_VERSION, Winner

_JUST_BELOW_ONE = 1 - 1e-9

_ShapeRecord = tuple[Winner, list[Trial]]
"""The winner of one tuned shape, and all of that shape's trials."""


class FamilyResults:
    """The tuned shapes of one family with their costs, and all the sizes at which the family was seen."""

    def __init__(
        self,
        choices: Sequence[WinnerChoice],
        launches: Sequence[Launch],
        free_integers: Sequence[str],
        context: RunContext,
    ) -> None:
        """`choices` are this run's searches that have winners. `launches` are all that the script made."""
        self.searches = [choice.search for choice in choices]
        self.launch = self.searches[0].pool.launch
        """The launch that stands for the family. It can be analysed at any of the family's sizes."""
        self.must_be_bitwise = self.searches[0].pool.bitwise
        self.free_integers = tuple(free_integers)
        """Integer arguments that steer no address and no loop, such as seeds. They are not sizes."""

        records = [(choice.winner, choice.search.trials) for choice in choices if choice.winner]
        seen: list[Sizes] = [self._sizes(launch.rule_inputs) for launch in launches]
        if context.mode == Mode.MEASURED:  # A replay must repeat, so it does not read the store.
            records += self._stored_records(records, context)
            seen += self._seen_by_stored_rule(context)
        all_trials: list[Trial] = []
        for _, trials in records:
            all_trials += trials

        self.winners = [winner for winner, _ in records]
        self.parameters = _parameters_of(all_trials)
        """The parameters that were tuned at any shape."""
        self.shapes = [self._tuned_shape(winner, trials) for winner, trials in records]
        self.barred = {self.key(trial.config) for trial in all_trials if bars_from_rule(trial)}
        """The configurations that failed at some shape, and so may not be used at any."""
        self.seen = distinct_sizes([*(shape.sizes for shape in self.shapes), *seen])
        """The sizes of every known call, whether tuned or not."""
        self.relations = tested_relations(self.launch, self.seen, context.capture.compiler)
        self.seen_on_axes = [self.relations.on_axes(sizes) for sizes in self.seen]

    def key(self, config: Config) -> ConfigKey:
        """Return a configuration's key. A parameter that its shape did not tune had the script's value."""
        script_values = self.launch.settable
        return config_key({name: config.get(name, script_values[name]) for name in self.parameters})

    def config(self, key: ConfigKey) -> Config:
        """Return the configuration of a key, with its parameters in their usual order."""
        values = dict(key)
        return {name: values[name] for name in self.parameters}

    def working_trial(self, key: ConfigKey) -> tuple[Search, Trial] | None:
        """Return a search of this run in which a configuration worked, with that trial, or None."""
        for search in self.searches:
            for trial in search.best():
                if self.key(trial.config) == key:
                    return search, trial
        return None

    def typical_launch_at(self, axes: Sizes) -> Launch:
        """Return a call to forecast at some values of the axes, with the nearest searched launch's integers.

        Those may be lengths that the kernel loads, without which a forecast says little.
        """
        sizes = self.relations.complete(axes)
        launches = [search.pool.launch for search in self.searches]
        alike = [launch for launch in launches if launch.details.grid_terms == self.launch.details.grid_terms]
        nearest = min(alike, key=lambda launch: doublings_between(self._sizes(launch.rule_inputs), sizes))
        return replace(nearest.at(sizes), repeats_contents=True)

    def candidates(self) -> Iterator[Candidate]:
        """Yield the candidates of all of this run's searches."""
        for search in self.searches:
            yield from search.pool.candidates

    def _stored_records(self, current: Sequence[_ShapeRecord], context: RunContext) -> list[_ShapeRecord]:
        """Return the shapes that only earlier runs tuned, if their winners would pass in this run too."""
        tuned_now = {winner.site for winner, _ in current}

        def is_usable(winner: Winner) -> bool:
            return (
                winner.site not in tuned_now
                and winner.grid_terms == self.launch.details.grid_terms
                and winner.check_version == CHECK_VERSION
                and (winner.bitwise or not self.must_be_bitwise)
            )

        stored = context.store.family_results(rule_key(self.launch, context), context.request.method)
        return [(winner, trials) for winner, trials in stored if is_usable(winner)]

    def _seen_by_stored_rule(self, context: RunContext) -> Sequence[Sizes]:
        rule = context.store.rule(rule_key(self.launch, context))
        if rule and rule.grid_terms == self.launch.details.grid_terms:
            return rule.seen_at
        return ()

    def _tuned_shape(self, winner: Winner, trials: Sequence[Trial]) -> TunedShape:
        costs = {self.key(trial.config): trial.cost for trial in trials if trial.cost}
        winner_key = self.key(winner.config)
        if winner_key in costs:  # The winner leads, since it was timed more carefully than the trials.
            costs[winner_key] = min(costs.values()) * _JUST_BELOW_ONE
        return TunedShape(sizes=self._sizes(winner.sizes), costs=costs, baseline=winner.baseline_config)

    def _sizes(self, rule_inputs: Sizes) -> dict[str, int]:
        return rule_sizes(rule_inputs, self.launch, self.free_integers)


def rule_sizes(rule_inputs: Sizes, launch: Launch, free_integers: Collection[str]) -> dict[str, int]:
    """Return the sizes of one call of a launch's family, as a rule sees them."""
    reduced = without_grid_factors(rule_inputs, launch.details.grid_terms)
    return {name: reduced[name] for name in launch.sizes if name in reduced and name not in free_integers}


def bars_from_rule(trial: Trial) -> bool:
    """Return whether a trial failed in a way that keeps its configuration out of the rule.

    The script's own choice may be too slow to time at one shape, and still be the best at another.
    """
    is_slow_baseline = trial.status == Status.TIMEOUT and trial.proposer == "script"
    return trial.status.ran and not trial.cost and not is_slow_baseline


def distinct_sizes(calls: Sequence[Sizes]) -> list[Sizes]:
    """Return the sizes of some calls in order, without repeats."""
    return list({config_key(sizes): sizes for sizes in calls}.values())


def _parameters_of(trials: Sequence[Trial]) -> list[str]:
    names: list[str] = []
    for trial in trials:
        names += [name for name in trial.config if name not in names]
    return names
