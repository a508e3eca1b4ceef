"""Cuts a stream of instructions into loops."""

from collections import Counter
from collections.abc import Sequence

from perfmodel.program import CodeRegion


class MachineCodeError(ValueError):
    """The binary or the assembly is truncated or malformed."""


def split_regions(
    classes: Sequence[str], branches: Sequence[tuple[int, int]], **amounts: Sequence[int]
) -> tuple[CodeRegion, ...]:
    """`branches` holds (position, target) pairs. One that goes backward closes a loop.

    `amounts` are further fields of a region, each with a value for every instruction.
    """
    ends: dict[int, int] = {}
    for position, target in branches:
        if 0 <= target < position - 2:  # Shorter ones spin on a barrier.
            ends[target] = max(position, ends.get(target, 0))
    loops = sorted(ends.items())
    owners = [0] * len(classes)
    for number, (start, end) in enumerate(loops, 1):
        owners[start : end + 1] = [number] * (end + 1 - start)
    counts: list[Counter[str]] = [Counter() for _ in range(len(loops) + 1)]
    for owner, kind in zip(owners, classes, strict=True):
        counts[owner][kind] += 1
    totals = [dict.fromkeys(amounts, 0) for _ in counts]
    for name, values in amounts.items():
        for owner, value in zip(owners, values, strict=True):
            totals[owner][name] += value
    regions = [CodeRegion(0, not loops, dict(counts[0]), **totals[0])]
    for (start, end), count, total in zip(loops, counts[1:], totals[1:], strict=True):
        depth = sum(first <= start and end <= last for first, last in loops)
        innermost = not any(start < first and last <= end for first, last in loops)
        regions.append(CodeRegion(depth, innermost, dict(count), **total))
    return tuple(regions)
