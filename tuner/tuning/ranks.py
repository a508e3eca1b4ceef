"""Gives launches that differ only in a rank one configuration, so that all ranks compute the same bits."""

from collections.abc import Sequence

from collectors.compile.parallel import ParallelCompiler
from collectors.records.launch import Launch
from tuner.backends.registry import backend_of


def rank_groups(launches: Sequence[Launch]) -> list[list[Launch]]:
    """Return the sets of launches that different ranks make of one kernel, on tensors of the same shapes."""
    alike: dict[object, list[Launch]] = {}
    for launch in launches:
        alike.setdefault((launch.key.source, launch.tensors, launch.key.grid), []).append(launch)
    return [group for group in alike.values() if len({launch.ranks for launch in group}) > 1]


def twins_of(launch: Launch, launches: Sequence[Launch]) -> list[Launch]:
    """Return the group that a launch belongs to, or an empty list."""
    same_kernel = [other for other in launches if other.key.source == launch.key.source]
    groups = rank_groups(same_kernel)
    return next((group for group in groups if launch.call_digest in {twin.call_digest for twin in group}), [])


def max_ranks(launch: Launch, launches: Sequence[Launch], compiler: ParallelCompiler) -> int:
    """Return the most ranks that would all be served a launch's winner, or 0 if any number would.

    A script that is tuned as rank 0 alone shows its rank only as an integer that is 0.
    """
    if twins := twins_of(launch, launches):
        return len({rank for twin in twins for rank in twin.ranks})
    if len(launch.ranks) > 1:
        return 0
    return 1 if backend_of(launch).may_hold_rank(launch, compiler) else 0
