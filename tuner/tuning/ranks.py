"""Finds the launches that the ranks of a distributed script make of one kernel.

A rank is one process of such a script. Launches that differ only in the rank are twins. Twins must be served
the same configuration, so that all ranks compute the same bits.
"""

from collections.abc import Hashable, Sequence

from collectors.compile.parallel import ParallelCompiler
from collectors.records.launch import Launch
from tuner.backends.registry import backend_of


def rank_groups(launches: Sequence[Launch]) -> list[list[Launch]]:
    """Return the sets of launches that different ranks make of one kernel, on tensors of the same shapes."""
    alike: dict[Hashable, list[Launch]] = {}
    for launch in launches:
        alike.setdefault((launch.key.source, launch.tensors, launch.key.grid), []).append(launch)
    return [group for group in alike.values() if len({launch.ranks for launch in group}) > 1]


def twins_of(launch: Launch, launches: Sequence[Launch]) -> list[Launch]:
    """Return the group of twins that a launch belongs to, with the launch itself, or an empty list."""
    same_kernel = [other for other in launches if other.key.source == launch.key.source]
    for group in rank_groups(same_kernel):
        if any(twin.call_digest == launch.call_digest for twin in group):
            return group
    return []


def max_ranks(launch: Launch, launches: Sequence[Launch], compiler: ParallelCompiler) -> int:
    """Return the most ranks that would all be served a launch's winner, or 0 if any number would.

    A script that is tuned as rank 0 alone shows its rank only as an integer that is 0.
    """
    if twins := twins_of(launch, launches):
        tuned_ranks: set[int] = set()
        for twin in twins:
            tuned_ranks.update(twin.ranks)
        return len(tuned_ranks)
    if len(launch.ranks) > 1:  # Several ranks made this very call, so it does not depend on the rank.
        return 0
    return 1 if backend_of(launch).may_hold_rank(launch, compiler) else 0
