"""The stage of a run that chooses which of the captured launches are tuned. Usually that is all of them.

There are two exceptions:
- With `--missed`, only the calls for which serving had no winner are tuned.
- A family, which is the launches of one kernel that differ only in their sizes, may have too many shapes to
  search each. A few then stand for all, and a rule later serves the others.
"""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from collectors.errors import InputError
from collectors.records.launch import Launch
from collectors.records.sizes import Sizes, doublings_between
from tuner.rules.coincidences import tested_relations
from tuner.rules.shape_choice import choose_shapes
from tuner.tuning.context import RunContext
from tuner.tuning.families import families_of
from tuner.tuning.family_results import rule_sizes
from tuner.tuning.launch_space import space_of
from tuner.winners.call_stats import CallStats

PREDICTED_BUDGET = 50
"""The budget by which the number of shapes is chosen when the real budget is 0."""


def launches_to_tune(context: RunContext) -> list[Launch]:
    """Return the launches to tune, in the script's order."""
    captured = context.capture.launches
    missed = context.request.missed

    def choose_among(family: list[Launch]) -> list[Launch]:
        wanted = _missed_launches(family, missed) if missed else family
        if len(wanted) > 1 and wanted[0].family in context.sampled_families:
            return _representatives(wanted, context)
        return wanted

    chosen: dict[str, Launch] = {}
    for members in context.capture.compiler.turns.map(choose_among, families_of(captured).values()):
        chosen |= {launch.call_digest: launch for launch in members}
    if not chosen:
        raise InputError("the script makes none of the calls that were missed. Give the one that `exec` ran.")
    return [chosen[launch.call_digest] for launch in captured if launch.call_digest in chosen]


def _missed_launches(family: list[Launch], missed: Sequence[CallStats]) -> list[Launch]:
    """Return the launches of one family that were missed, or all if the missed sizes do not come again."""
    first = family[0]
    if first.size_constants:  # Serving counts misses under a family for each value of those.
        missed_sizes = [stats.sizes for stats in missed if stats.kernel == first.kernel]
    else:
        missed_sizes = [stats.sizes for stats in missed if stats.family == first.family]
    if not missed_sizes:
        return []

    def was_missed(launch: Launch) -> bool:
        return any(sizes.items() <= launch.sizes.items() for sizes in missed_sizes)

    return [launch for launch in family if was_missed(launch)] or family


def _representatives(family: Sequence[Launch], context: RunContext) -> list[Launch]:
    """Return the few launches of one family to tune. Each takes over the calls of those nearest to it."""
    sizes = _independent_sizes(family, context)
    by_size = sorted(range(len(family)), key=lambda index: list(sizes[index].values()))
    middle = family[by_size[len(family) // 2]]
    pool = context.predictor.pool(middle, space_of(middle, context))
    budget = context.request.budget or PREDICTED_BUDGET
    chosen = choose_shapes(context.predictor, pool, family, sizes, budget)
    context.observer.sampled(middle.kernel, len(chosen), len(family))

    calls: Counter[int] = Counter()
    for launch, launch_sizes in zip(family, sizes, strict=True):
        nearest = min(chosen, key=lambda index: doublings_between(launch_sizes, sizes[index]))
        calls[nearest] += launch.calls
    return [replace(family[index], calls=calls[index]) for index in chosen]


def _independent_sizes(family: Sequence[Launch], context: RunContext) -> list[Sizes]:
    """Return each launch's sizes, without those that follow from others, and without integers like seeds."""
    [free_integers] = context.capture.compiler.free_integers(family[:1])
    shapes = [rule_sizes(launch.rule_inputs, family[0], free_integers) for launch in family]
    relations = tested_relations(family[0], shapes, context.capture.compiler)
    return [relations.on_axes(shape) for shape in shapes]
