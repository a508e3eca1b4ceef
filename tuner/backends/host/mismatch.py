"""Finds, with no GPU, whether a host function goes wrong when one of its block sizes changes.

A host function is a Python function that launches kernels. Its `Analysis` holds what it returns, and the
workload of each launch, whose footprint is the span of each buffer that the launch reads and writes. A buffer
that the function makes itself has no guard bytes on the GPU, so only this comparison catches an overrun.
"""

from collectors.records.outcomes import Analysis
from perfmodel.workload import Workload


def host_mismatch(base: Analysis, other: Analysis) -> str | None:
    """Say, as a verb phrase, what `other` does wrong that the script's own `base` does not, if anything."""
    if not (base.workload and other.workload):
        return f"cannot be followed: {other.detail or base.detail}"
    if other.returned != base.returned:
        return "returns other shapes or numbers"
    if unfinished := unfinished_buffers(base, other):
        return f"leaves part of `{unfinished[0]}` unwritten"
    if newly_overrun := _overrun_buffers(other) - _overrun_buffers(base):
        return f"goes outside `{min(newly_overrun)}`"
    return None


def unfinished_buffers(base: Analysis, other: Analysis) -> list[str]:
    """Return the buffers that `base` writes to their end and `other` does not, with the same grid and sizes.

    That is the sign of a block which had to cover a whole row.
    """
    names = []
    for old, new in zip(_workloads(base), _workloads(other), strict=False):
        if old.grid != new.grid or old.footprint.sizes != new.footprint.sizes:
            continue
        for name, new_extent in new.footprint.writes.items():
            old_extent = old.footprint.writes.get(name)
            if not (old_extent and old_extent.exact and new_extent.exact):
                continue
            reached_the_end = old_extent.end_byte == old.footprint.sizes[name]
            if reached_the_end and new_extent.end_byte < old_extent.end_byte:
                names.append(name)
    return names


def _overrun_buffers(analysis: Analysis) -> set[str]:
    """Return the buffers that some launch reads or writes outside of."""
    names = set()
    for workload in _workloads(analysis):
        footprint = workload.footprint
        for name, extent in (*footprint.reads.items(), *footprint.writes.items()):
            if extent.first_byte < 0 or extent.end_byte > footprint.sizes[name]:
                names.add(name)
    return names


def _workloads(analysis: Analysis) -> list[Workload]:
    """Return the workloads of a function's launches in order, less those that could not be analysed."""
    workloads = [analysis.workload, *(step.workload for step in analysis.further)]
    return [workload for workload in workloads if workload]
