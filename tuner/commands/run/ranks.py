"""Gives launches that differ only in a rank one configuration, so that all ranks compute the same bits."""

from collections.abc import Sequence

from collectors.compile.compiler import Compiler
from collectors.compile.parallel import ParallelCompiler
from collectors.launch import Launch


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
    return next((group for group in groups if launch.fingerprint in {twin.fingerprint for twin in group}), [])


def max_ranks(launch: Launch, launches: Sequence[Launch], compiler: ParallelCompiler) -> int:
    """Return the most ranks that would all be served a launch's winner, or 0 if any number would.

    A script that is tuned as rank 0 alone shows its rank only as an integer that is 0.
    """
    if twins := twins_of(launch, launches):
        return len({rank for twin in twins for rank in twin.ranks})
    if len(launch.ranks) > 1:
        return 0
    zeros = {name for name, value in launch.key.integers.items() if value == 0}
    if zeros and not (launch.is_host or launch.is_cuda):
        zeros -= set(compiler.free_integers([launch])[0])
    return 1 if zeros or _has_constant_offset(launch, compiler) else 0


def _has_constant_offset(launch: Launch, compiler: Compiler) -> bool:
    """Return whether a constant that is 0 moves the kernel's accesses without selecting other code."""
    if launch.is_host or launch.is_cuda:
        return False
    steps = [{name: 1} for name, value in launch.constants.items() if type(value) is int and value == 0]
    base, *others = (analysis.workload for analysis in compiler.analyse(launch, [{}, *steps]))
    return any(
        len(other.accesses) == len(base.accesses)
        and (other.footprint.read_order, other.footprint.write_order)
        != (base.footprint.read_order, base.footprint.write_order)
        for other in others
        if base and other
    )
