"""Decides whether a job's kernel is transformed, and what that search is told of other shapes."""

import math
from collections.abc import Sequence

from collectors.records.launch import Launch
from tuner.search.transform_search import TransformPlan
from tuner.tuning import launch_store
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
    if not launch.details.can_be_transformed or twins_of(launch, context.capture.launches):
        return None
    family = [other for other in context.capture.launches if other.family == launch.family]
    varying = {
        name
        for name, value in launch.key.integers.items()
        if any(other.key.integers.get(name) != value for other in family)
    }
    results = [tuned.selection.transformed for tuned in earlier if tuned.launch.family == launch.family]
    return TransformPlan(
        varying=frozenset(varying),
        remembered=list(filter(None, results)),
        only_remembered=follows,
        min_descriptor_us=_min_descriptor_us(launch, context),
    )


def _min_descriptor_us(launch: Launch, context: RunContext) -> float:
    """Return how long a launch must be to hide the host's work on its descriptors."""
    if launch.in_graph:
        return 0.0
    if context.profile:
        return math.inf if context.profile.steady.is_host_bound else 0.0
    return launch_store.HOST_PACE_US
