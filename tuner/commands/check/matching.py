"""Finds, for each launch after an edit, the launch of the baseline that it has become.

An edit may change a kernel's code, its constants, its arguments or its name, so no one key will do. Launches
are paired by the strictest key first, and those that are left by ever looser ones. A launch at other sizes is
never the same launch, since its time could not be compared.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Sequence

from tuner.commands.check.baseline import Snapshot

_KEYS: tuple[Callable[[Snapshot], Hashable], ...] = (
    lambda launch: launch.call_digest,
    lambda launch: (launch.kernel, launch.arguments_digest),
    lambda launch: (launch.kernel, launch.tensors, launch.scalars, launch.test),
    lambda launch: (launch.kernel, launch.tensors, launch.scalars),
    lambda launch: (launch.kernel, launch.test),
    lambda launch: (launch.tensors, launch.scalars, launch.test),  # The kernel has a new name.
)


def counterparts(old_launches: Sequence[Snapshot], new_launches: Sequence[Snapshot]) -> dict[int, int]:
    """Return, by the index of each new launch that has a counterpart, the index of that old launch."""
    old_by_new: dict[int, int] = {}
    for key in _KEYS:
        taken = set(old_by_new.values())
        waiting: dict[Hashable, list[int]] = defaultdict(list)
        for old_index, old in enumerate(old_launches):
            if old_index not in taken:
                waiting[key(old)].append(old_index)
        scored_pairs = [
            (-_likeness(old_launches[old_index], new), new_index, old_index)
            for new_index, new in enumerate(new_launches)
            if new_index not in old_by_new
            for old_index in waiting[key(new)]
            if _has_same_sizes(old_launches[old_index], new)
        ]
        for _, new_index, old_index in sorted(scored_pairs):
            if new_index not in old_by_new and old_index not in taken:
                old_by_new[new_index] = old_index
                taken.add(old_index)
    return old_by_new


def _has_same_sizes(old: Snapshot, new: Snapshot) -> bool:
    """Return whether the largest tensor, and half of all, of one launch have their like in the other."""
    old_counts = _element_counts(old)
    new_counts = _element_counts(new)
    shared = old_counts & new_counts
    if not shared:
        return old_counts == new_counts
    keeps_largest = max(old_counts) in shared or max(new_counts) in shared
    return keeps_largest and 2 * shared.total() >= min(old_counts.total(), new_counts.total())


def _element_counts(launch: Snapshot) -> Counter[int]:
    return Counter(math.prod(shape) for _, shape in launch.tensors)


def _likeness(old: Snapshot, new: Snapshot) -> int:
    """Count the tensors, scalars and constants that two launches have in common."""
    return (_traits(old) & _traits(new)).total()


def _traits(launch: Snapshot) -> Counter[Hashable]:
    settings = {setting for compiled in launch.configs for setting in compiled.config.items()}
    return Counter([*launch.tensors, *launch.scalars.split(", "), *settings])
