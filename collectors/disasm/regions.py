"""Finds the loops in a kernel's machine code, and counts the instructions of each loop by class.

The readers of NVIDIA's and AMD's code give every instruction a class, such as `load` or `float`, and list the
branches. A branch that goes backward closes a loop, which reaches from the branch's target to the branch. A
*region* is one loop without its inner loops, or all the code outside the loops. Positions count instructions.
"""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from perfmodel.program import CodeRegion

_MAX_SPIN_DISTANCE = 2
"""A branch that goes back no further than this only spins on a barrier, and is not counted as a loop."""
_OUTSIDE_LOOPS = 0


class MachineCodeError(ValueError):
    """The binary or the assembly is truncated or malformed."""


class MachineCodeSummary(NamedTuple):
    """The resources and the instruction mix of a kernel's machine code."""

    registers: int
    """For each thread. On AMD, these are the vector registers."""
    spill_bytes: int
    """The memory in which each thread keeps values that did not fit in its registers."""
    regions: tuple[CodeRegion, ...]


class _LoopExtent(NamedTuple):
    """The positions of a loop's first and last instructions."""

    first: int
    last: int

    def contains(self, other: "_LoopExtent") -> bool:
        return self.first <= other.first and other.last <= self.last


def split_regions(
    classes: Sequence[str], branches: Sequence[tuple[int, int]], **amounts: Sequence[int]
) -> tuple[CodeRegion, ...]:
    """Return the region outside all loops, and then each loop's region in the order of the code.

    `classes` has the class of every instruction, and `branches` has each branch's position and target.
    Each of `amounts` is named after a field of `CodeRegion`. It has a number for every instruction, and the
    field gets their sum over the region.
    """
    loops = _find_loops(branches)
    # Inner loops start later, so they overwrite the numbers of the loops around them.
    region_numbers = [_OUTSIDE_LOOPS] * len(classes)
    for number, loop in enumerate(loops, 1):
        region_numbers[loop.first : loop.last + 1] = [number] * (loop.last + 1 - loop.first)

    class_counts: list[Counter[str]] = [Counter() for _ in range(len(loops) + 1)]
    for number, instruction_class in zip(region_numbers, classes, strict=True):
        class_counts[number][instruction_class] += 1
    totals = [dict.fromkeys(amounts, 0) for _ in class_counts]
    for name, values in amounts.items():
        for number, value in zip(region_numbers, values, strict=True):
            totals[number][name] += value

    def region(number: int, depth: int, innermost: bool) -> CodeRegion:
        return CodeRegion(
            depth=depth, innermost=innermost, counts=dict(class_counts[number]), **totals[number]
        )

    regions = [region(_OUTSIDE_LOOPS, depth=0, innermost=not loops)]
    for number, loop in enumerate(loops, 1):
        depth = sum(other.contains(loop) for other in loops)  # The loop counts itself.
        has_inner_loop = any(other != loop and loop.contains(other) for other in loops)
        regions.append(region(number, depth=depth, innermost=not has_inner_loop))
    return tuple(regions)


def _find_loops(branches: Sequence[tuple[int, int]]) -> list[_LoopExtent]:
    """Return the loops in the order of their starts. Backward branches to one target make one loop."""
    last_branch_to: dict[int, int] = {}
    for position, target in branches:
        if 0 <= target < position - _MAX_SPIN_DISTANCE:
            last_branch_to[target] = max(position, last_branch_to.get(target, 0))
    return [_LoopExtent(first=target, last=position) for target, position in sorted(last_branch_to.items())]
