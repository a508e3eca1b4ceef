"""Joins the families that differ only in a constant which follows the sizes, so that one rule serves all.

Such a size constant is a length, a stride or a count of tiles that the kernel takes as a `tl.constexpr`. It
must fit a formula of the call's other sizes, and the kernel must also compile with it as a run-time argument.
That sets it apart from the shape of a tile, and lets guards see how the kernel tests it.
"""

from collections.abc import Sequence

from collectors.compile.parallel import ParallelCompiler
from collectors.records.launch import Launch
from tuner.rules.relations import find_relations
from tuner.winners.rule import Rule

MIN_VALUES = 3
"""A constant with fewer values fits some formula by chance, so it must be equal to a size."""


def with_joined_families(
    launches: Sequence[Launch], stored_rules: Sequence[Rule], compiler: ParallelCompiler
) -> list[Launch]:
    """Return the launches in order, with their size constants counted among their sizes.

    A launch that a stored rule would serve joins that rule's family, so that it can widen or withdraw it.
    """
    groups: dict[str, list[Launch]] = {}
    for launch in launches:
        if launch.passed_constants.values:
            groups.setdefault(launch.passed_constants.broad_family, []).append(launch)
    joined = {}
    for group in groups.values():
        following = _size_constants(group, compiler)
        for launch in group:
            if names := following or _stored_size_constants(launch, stored_rules):
                joined[launch.call_digest] = launch.with_size_constants(names)
    return [joined.get(launch.call_digest, launch) for launch in launches]


def _stored_size_constants(launch: Launch, rules: Sequence[Rule]) -> Sequence[str]:
    return next((rule.size_constants for rule in rules if rule.is_joined_with(launch.passed_constants)), ())


def _size_constants(group: Sequence[Launch], compiler: ParallelCompiler) -> list[str]:
    """Return the size constants of some launches that differ only in their sizes and integer constants."""
    first = group[0]
    passed = [name for name in first.passed_constants.values if name not in first.derived]
    following = [name for name in passed if _follows_sizes(name, group)]
    return [name for name in following if _could_be_run_time(name, first, compiler)]


def _follows_sizes(name: str, group: Sequence[Launch]) -> bool:
    """Return whether a constant varies, and adds no freedom to that of the sizes."""
    values = [launch.passed_constants.values[name] for launch in group]
    if len(set(values)) == 1:
        return False
    shapes = [launch.sizes for launch in group]
    if any([sizes.get(size) for sizes in shapes] == values for size in shapes[0]):
        return True
    if len(set(values)) < MIN_VALUES:
        return False
    with_constant = [{**sizes, name: value} for sizes, value in zip(shapes, values, strict=True)]
    return len(find_relations(with_constant).axes) <= len(find_relations(shapes).axes)


def _could_be_run_time(name: str, launch: Launch, compiler: ParallelCompiler) -> bool:
    joined = launch.with_size_constants([name])
    [tests] = compiler.size_tests(joined.at(joined.sizes), [{}])
    return name in tests.sizes()
