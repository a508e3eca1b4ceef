"""Picks the launches to tune when a kernel has too many shapes to search each: a range's, or a script's."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from collectors.errors import InputError
from collectors.records.launch import ALL_KEPT, Launch
from collectors.records.sizes import doublings_between
from tuner.rules.relations import find_relations
from tuner.rules.shape_choice import choose_shapes
from tuner.tuning.context import RunContext
from tuner.tuning.job import space_of
from tuner.winners.call_stats import CallStats

PREDICTED_BUDGET = 50
"""What stands for the budget when nothing is measured."""


def families_of(launches: Sequence[Launch]) -> dict[str, list[Launch]]:
    families: dict[str, list[Launch]] = {}
    for launch in launches:
        families.setdefault(launch.family, []).append(launch)
    return families


def sampled_families(launches: Sequence[Launch], ranged: bool) -> set[str]:
    """Those whose shapes share one budget."""
    counts = Counter((launch.family, None if ranged else launch.script) for launch in launches)
    crowded = {family for (family, _), count in counts.items() if count > (1 if ranged else ALL_KEPT)}
    return crowded | {launch.family for launch in launches if launch.stands_in}


def launches_to_tune(context: RunContext, sampled: Collection[str]) -> list[Launch]:
    """In the script's order."""

    def of_family(members: list[Launch]) -> list[Launch]:
        members = _missed(members, context.request.missed) if context.request.missed else members
        return _representatives(members, context) if members[1:] and members[0].family in sampled else members

    launches = context.capture.launches
    families = context.capture.compiler.turns.map(of_family, families_of(launches).values())
    kept = {launch.call_digest: launch for members in families for launch in members}
    if not kept:
        raise InputError("the script makes none of the calls that were missed. Give the one that `exec` ran.")
    return [kept[launch.call_digest] for launch in launches if launch.call_digest in kept]


def _missed(launches: list[Launch], missed: Sequence[CallStats]) -> list[Launch]:
    """Those of one family that were missed, or all of them if the missed sizes do not come again."""
    own = [tally for tally in missed if tally.family == launches[0].family]
    again = [one for one in launches if any(tally.sizes.items() <= one.sizes.items() for tally in own)]
    return again or (launches if own else [])


def _representatives(launches: Sequence[Launch], context: RunContext) -> list[Launch]:
    """The few of one family to tune. Each takes over the calls of those nearest to it."""
    compiler, request = context.capture.compiler, context.request
    [free] = compiler.free_integers(launches[:1])
    shapes = [{name: size for name, size in launch.sizes.items() if name not in free} for launch in launches]
    sizes = list(map(find_relations(shapes).on_axes, shapes))
    middle = launches[sorted(range(len(sizes)), key=lambda index: [*sizes[index].values()])[len(sizes) // 2]]
    pool = context.predictor.pool(middle, space_of(middle, context))
    chosen = choose_shapes(pool, launches, sizes, request.budget or PREDICTED_BUDGET)
    context.observer.sampled(middle.kernel, len(chosen), len(launches))
    calls: Counter[int] = Counter()
    for launch, own in zip(launches, sizes, strict=True):
        calls[min(chosen, key=lambda index: doublings_between(own, sizes[index]))] += launch.calls
    return [replace(launches[index], calls=calls[index]) for index in chosen]
