"""Builds the rule for one family: the launches of a kernel that differ only in their sizes.

A rule picks a configuration at sizes that were never tuned. It has:
- axes: the sizes that vary independently, each with the limits within which the rule is served;
- ties: a formula for each other size, which a call must also meet;
- options: measured configurations, each with guards on the sizes at which it is known to be right;
- a decision tree over the axes, whose leaves are the options.

`rule_fitting.py` finds the options and the tree. This module decides whether a rule may exist at all, and
whether it gives the same bits as the script, and it fills in the record.

`launch.listed` has the configurations of the script's autotuner, if it has one. `family.key(config)` is a
configuration in hashable form, with the script's values filled in. A *rank* is one process of a distributed
job, and all ranks must compute the same bits.
"""

import math
from collections.abc import Sequence
from dataclasses import replace

from collectors.compile.compiler import Compiler
from collectors.records.call_outline import CallOutline
from collectors.records.config import Config
from collectors.records.launch import Launch
from collectors.records.sizes import Formula, Sizes, dimensions_of_tensors
from tuner.rules.relations import Relations
from tuner.search.final_selection import is_bitwise
from tuner.space.space import listed_configs
from tuner.tuning.context import RunContext
from tuner.tuning.family_results import FamilyResults, distinct_sizes
from tuner.tuning.launch_store import rule_key
from tuner.tuning.ranks import max_ranks
from tuner.tuning.rule_fitting import fit_options
from tuner.tuning.winner_record import servable_config
from tuner.winners.rule import Bounds, Option, Rule, Split
from tuner.winners.winner import CHECK_VERSION

EXTRAPOLATION = 4
"""A rule serves sizes down to the smallest seen over this, and up to the largest seen times this."""
MAX_AXES = 6
MAX_SEEN = 16
"""A rule keeps the sizes of this many calls, besides the extremes, for a later run to widen it from."""


def build_rule(family: FamilyResults, context: RunContext) -> Rule | None:
    """Return a family's rule, or None if one would be unsafe, or add nothing to the script's choice."""
    launch = family.launch
    relations = family.relations
    compiler = context.capture.compiler
    if len(relations.axes) > MAX_AXES or not _explains_all_sizes(family):
        return None
    if set(launch.size_constants) & set(family.parameters):  # A configuration may not set a size.
        return None

    limits = {axis: _widened([sizes[axis] for sizes in family.seen_on_axes]) for axis in relations.axes}
    ties = dict(relations.ties)
    tree: Split | int
    if limits:
        options, tree = fit_options(family, limits, context)
    else:
        # There is one shape. The rule serves its winner to calls that differ only in integers like seeds.
        options = [Option(dict(key)) for key in family.shapes[0].leaders(loss=0)[:1]]
        tree = 0
        ties["grid.programs"] = Formula(math.prod(launch.key.grid))
    if not _changes_anything(options, family):
        return None

    bitwise = all(_gives_script_bits(option.config, family, compiler) for option in options)
    is_for_many_ranks = any(winner.max_ranks > 1 for winner in family.winners)
    if not bitwise and (family.must_be_bitwise or is_for_many_ranks):
        return None  # A tree could give each rank another configuration.

    key = rule_key(launch, context)
    return Rule(
        kernel=launch.kernel,
        family=key.family,
        gpu=key.gpu,
        device_name=key.device_name,
        triton_version=key.triton_version,
        axes=limits,
        ties=ties,
        options=tuple(replace(option, config=servable_config(launch, option.config)) for option in options),
        tree=tree,
        measured_at=tuple(relations.on_axes(shape.sizes) for shape in family.shapes),
        seen_at=tuple(_thinned(family.seen, relations)),
        free_integers=family.free_integers,
        grid_terms=launch.details.grid_terms,
        baseline_config=family.shapes[0].baseline,
        dtypes=launch.outline.dtypes if launch.outline else {},
        constants=_fixed_constants(family),
        outline=_without_size_constants(launch),
        size_constants=launch.size_constants,
        check_version=CHECK_VERSION,
        bitwise=bitwise,
        max_ranks=0 if bitwise else max_ranks(launch, [launch], compiler),
    )


def _explains_all_sizes(family: FamilyResults) -> bool:
    """Return whether each size of the call is an axis or is tied. A rule could not check any other."""
    explained = {*family.relations.axes, *family.relations.ties, *family.free_integers}
    for tensor, dimensions in dimensions_of_tensors(family.launch.sizes).items():
        if f"{tensor}.numel()" in explained:
            explained.update(dimensions)
    return family.launch.sizes.keys() <= explained


def _changes_anything(options: Sequence[Option], family: FamilyResults) -> bool:
    """Return whether serving the options would spare the script its autotuning, or change its launch."""
    if options and (family.launch.listed or any(winner.transformed for winner in family.winners)):
        return True
    script_config = dict(family.key({}))
    return any(option.config != script_config for option in options)


def _gives_script_bits(config: Config, family: FamilyResults, compiler: Compiler) -> bool:
    """Return whether a configuration gives the script's own bits wherever the rule would serve it."""
    if family.relations.axes and _may_sum_across_threads(config, family, compiler):
        return False  # Such a sum is laid out anew for each size, and may then give other bits.
    key = family.key(config)
    measured_now = family.working_trial(key)
    if not measured_now:
        return any(winner.bitwise and family.key(winner.config) == key for winner in family.winners)
    search, trial = measured_now
    listed = listed_configs(search.pool.launch, trial.config)
    bitwise = is_bitwise(search, trial.config, listed)
    search.device.release()
    return bitwise


def _may_sum_across_threads(config: Config, family: FamilyResults, compiler: Compiler) -> bool:
    """Return whether a binary of a configuration adds floats across threads, or if that is not known."""
    key = family.key(config)
    builds = [
        candidate.build
        for candidate in family.candidates()
        if candidate.build and family.key(candidate.config) == key
    ]
    if not builds:  # Only an earlier run measured it.
        builds = compiler.build(family.launch, [config])
    summations = [build.summation for build in builds if build.summation]
    return not summations or any(summation.folds for summation in summations)


def _fixed_constants(family: FamilyResults) -> Config:
    """Return the constants that neither the rule, nor the script's autotuner or heuristics, ever set."""
    launch = family.launch
    varied = {*family.parameters, *launch.derived, *launch.size_constants}
    if launch.listed:
        varied.update(launch.listed[0])
    return {name: value for name, value in launch.constants.items() if name not in varied}


def _without_size_constants(launch: Launch) -> CallOutline | None:
    """Return a launch's outline without the values of its size constants, which the rule's ties test."""
    if not launch.outline:
        return None
    values = {
        name: value for name, value in launch.outline.values.items() if name not in launch.size_constants
    }
    return replace(launch.outline, values=values)


def _widened(seen_values: Sequence[int]) -> Bounds:
    """Return the limits of an axis. The `min` and `max` keep values of 0 or less inside."""
    low = min(seen_values)
    high = max(seen_values)
    return Bounds(low=min(low, max(1, low // EXTRAPOLATION)), high=max(high, high * EXTRAPOLATION))


def _thinned(seen: Sequence[Sizes], relations: Relations) -> list[Sizes]:
    """Return the sizes of the first few calls, and of those at the extremes of each axis."""
    kept = list(seen[:MAX_SEEN])
    for axis in relations.axes:
        kept.append(min(seen, key=lambda sizes: relations.on_axes(sizes)[axis]))
        kept.append(max(seen, key=lambda sizes: relations.on_axes(sizes)[axis]))
    return distinct_sizes(kept)
