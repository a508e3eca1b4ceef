"""Finds the options and the decision tree of a rule, which picks a configuration at sizes never tuned.

An option is a measured configuration with guards: bounds on the sizes at which it is known to be right. Where
a guard fails, the script's own configuration runs. The steps are:
1. Shortlist the configurations that were nearly the best at some tuned shape, and the script's own.
2. Make a table of their expected log costs, with a row for each tuned shape and for many sizes in between.
   Favour the script where a gain is not likely, and a winner between two shapes at which it won.
3. Fit a tree to the table.
4. Confirm and guard each configuration that the tree newly uses. That is slow, so it is not done for all.
   Put what the guards cost into the table, and go back to step 3, until the tree uses nothing new.
"""

import itertools
import time
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from collectors.records.config import Config, ConfigKey, config_key
from collectors.records.outcomes import Status
from collectors.records.sizes import Sizes
from perfmodel.program import CompilerFacts
from surrogate.arrays import Floats
from tuner.rules.binaries import with_unseen_binaries
from tuner.rules.caution import wary_of_slowdowns, with_agreed_winners
from tuner.rules.costs import (
    BinaryKey,
    Forecasts,
    TunedShape,
    binary_key,
    corrected,
    log_forecasts,
    outer_points,
    spread_points,
)
from tuner.rules.guards import GuardFinder
from tuner.rules.tree import fit_tree, leaves, renumbered
from tuner.tuning.context import Mode, RunContext
from tuner.tuning.family_results import FamilyResults
from tuner.winners.rule import Bounds, Option, Split

SHORTLIST_LOSS = 0.35
"""A part-filled wave of programs can cost the best this much at sizes nearby."""
COMPILE_PATIENCE_S = 10.0
"""How long the forecasts wait for binaries that no search has compiled."""
GUARD_LOSS = 0.02
"""The log cost of having guards at all. It lets an unguarded configuration win a near tie."""
FAILED_LOSS = 10.0
"""The log cost that keeps the tree from using a configuration which failed its confirmation."""


def fit_options(
    family: FamilyResults, limits: Mapping[str, Bounds], context: RunContext
) -> tuple[list[Option], Split | int]:
    """Return the options, and a tree whose leaves index them. With no options, there is no rule."""
    baselines = {family.key(shape.baseline) for shape in family.shapes if shape.baseline}
    keys = _shortlist(family, baselines)
    if not keys:
        return [], 0
    configs = [family.config(key) for key in keys]
    axes = family.relations.axes
    places, forecasts = _forecast_places(family, configs, context)
    points = np.array([[place[axis] for axis in axes] for place in places], dtype=float)

    baseline_columns = [column for column, key in enumerate(keys) if key in baselines]
    costs = wary_of_slowdowns(corrected(forecasts, points, family.shapes, configs), baseline_columns)
    winners = [_winning_column(shape, keys) for shape in family.shapes]
    costs = with_agreed_winners(costs, points, forecasts.variants, winners)
    script_costs = costs[:, baseline_columns].min(axis=1) if baseline_columns else costs.max(axis=1)

    compiler = context.capture.compiler
    finder = GuardFinder(family.launch, compiler, family.relations, limits)
    option_of_column: dict[int, Option | None] = {}
    while True:
        tree = fit_tree(axes, points, costs, forecasts.variants)
        new_columns = [column for column in leaves(tree) if column not in option_of_column]
        if not new_columns:
            break
        new_options = compiler.turns.map(lambda column: _option(configs[column], family, finder), new_columns)
        for column, option in zip(new_columns, new_options, strict=True):
            option_of_column[column] = option
            if option:
                costs[:, column] = _with_guards(
                    option, costs[:, column], script_costs, places, family.seen_on_axes
                )
            else:
                costs[:, column] = script_costs + FAILED_LOSS

    used_columns = leaves(tree)
    options = [option for column in used_columns if (option := option_of_column[column])]
    if len(options) < len(used_columns):  # Nothing that passed can take the place of one that failed.
        return [], 0
    return options, renumbered(tree, used_columns)


def _shortlist(family: FamilyResults, baselines: set[ConfigKey]) -> list[ConfigKey]:
    """Return the leaders and the baselines of all shapes that worked somewhere, and failed nowhere."""
    keys = []
    for shape in family.shapes:
        keys += shape.leaders(SHORTLIST_LOSS)
    keys += sorted(baselines)

    def is_usable(key: ConfigKey) -> bool:
        return key not in family.barred and any(key in shape.costs for shape in family.shapes)

    return [key for key in dict.fromkeys(keys) if is_usable(key)]


def _forecast_places(
    family: FamilyResults, configs: Sequence[Config], context: RunContext
) -> tuple[list[Sizes], Forecasts]:
    """Return the axes' values at the tuned shapes and at many others, with the forecasts there.

    Sizes that the kernel refuses are left out, unless the model cannot follow the tuned shapes either.
    """
    axes = family.relations.axes
    tuned_count = len(family.shapes)
    places: list[Sizes] = [family.relations.on_axes(shape.sizes) for shape in family.shapes]
    places += spread_points(family.seen_on_axes, axes, tuned_count)
    places += outer_points(family.seen_on_axes, axes)
    launches = [family.typical_launch_at(place) for place in places]
    deadline = context.deadline
    if context.mode == Mode.MEASURED:  # A replay must not depend on the clock.
        deadline = min(deadline, time.monotonic() + COMPILE_PATIENCE_S)
    compiler = context.capture.compiler
    facts = with_unseen_binaries(_compiler_facts(family), compiler, launches, configs, deadline)
    forecasts = log_forecasts(context.predictor, launches, configs, facts)
    is_usable = forecasts.usable_rows
    if not is_usable[:tuned_count].all():
        return places, forecasts
    usable = Forecasts(forecasts.log_times[is_usable], forecasts.variants[is_usable])
    return list(itertools.compress(places, is_usable)), usable


def _winning_column(shape: TunedShape, keys: Sequence[ConfigKey]) -> int | None:
    """Return the index of a shape's winner among `keys`, or None if it is not among them."""
    return next((keys.index(key) for key in shape.leaders(loss=0)[:1] if key in keys), None)


def _compiler_facts(family: FamilyResults) -> dict[BinaryKey, CompilerFacts]:
    """Return what is known of this run's binaries, such as their registers. It sharpens the forecasts."""
    facts = {}
    for candidate in family.candidates():
        workload = candidate.analysis.workload
        if workload and candidate.build and candidate.build.facts:
            config = dict(family.key(candidate.config))
            facts[binary_key(config, workload)] = candidate.build.facts
    return facts


def _option(config: Config, family: FamilyResults, finder: GuardFinder) -> Option | None:
    """Return a configuration with its guards, or None if it fails the repeated check that catches races."""
    key = config_key(config)
    measured_shapes = [shape for shape in family.shapes if key in shape.costs]
    is_winner = any(key in shape.leaders(loss=0) for shape in measured_shapes)
    if not is_winner and not _passes_confirmation(key, family):  # A winner has passed it already.
        return None
    best_shape = min(measured_shapes, key=lambda shape: shape.costs[key] / min(shape.costs.values()))
    return Option(config, finder.guards(config, checked_at=best_shape.sizes))


def _passes_confirmation(key: ConfigKey, family: FamilyResults) -> bool:
    """Confirm a configuration at a shape of this run. One that only an earlier run measured fails."""
    measured_now = family.working_trial(key)
    if not measured_now:
        return False
    search, trial = measured_now
    outcome = search.confirm(trial)
    search.device.release()
    return outcome.status == Status.OK


def _with_guards(
    option: Option, costs: Floats, script_costs: Floats, places: Sequence[Sizes], seen: Sequence[Sizes]
) -> Floats:
    """Return an option's log cost at each place, which is the script's cost where a guard fails.

    Sizes are taken to stay as round as they were seen. So a divisor that every seen call meets costs nothing.
    """
    likely_guards = dict(option.guards)
    for axis, bounds in option.guards.items():
        if all(sizes[axis] % bounds.multiple_of == 0 for sizes in seen):
            likely_guards[axis] = replace(bounds, multiple_of=1)
    likely_option = replace(option, guards=likely_guards)
    is_barred = [bool(likely_option.objection(place)) for place in places]
    guarded_costs = np.where(is_barred, script_costs, costs)
    return guarded_costs + GUARD_LOSS if option.guards else guarded_costs
