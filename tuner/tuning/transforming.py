"""Decides whether a job's kernel is transformed, and what that search is told of other shapes."""

from collections.abc import Sequence

from collectors.records.launch import Launch
from tuner.search.transform_search import TransformPlan
from tuner.tuning.context import RunContext
from tuner.tuning.job import TunedJob
from tuner.tuning.ranks import twins_of


def transform_plan(
    launch: Launch, earlier: Sequence[TunedJob], context: RunContext, follows: bool
) -> TransformPlan | None:
    """Return the plan for a launch, or None if only its constants are tuned. `earlier` have had their turns.

    A table of times has no row for a transformed kernel. Ranks must agree, and do so on constants alone.
    """
    request = context.request
    if request.constants_only or request.replay or request.objective != "time":
        return None
    if twins_of(launch, context.capture.launches):
        return None
    family = [other for other in context.capture.launches if other.family == launch.family]
    varying = {
        name
        for name, value in launch.key.integers.items()
        if any(other.key.integers.get(name) != value for other in family)
    }
    results = [tuned.selection.transformed for tuned in earlier if tuned.launch.family == launch.family]
    return TransformPlan(frozenset(varying), remembered=list(filter(None, results)), only_remembered=follows)
