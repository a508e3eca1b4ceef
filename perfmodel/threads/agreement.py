"""Checks whether two launches of a CUDA or HIP kernel do the same job, as far as their workloads show.

A workload holds the ranges of memory that a launch touches (its footprint) and the counts of its
instructions, estimated from a few blocks. Comparing these is cheap, and rejects a candidate configuration
that clearly does another job than the baseline, such as one whose grid covers half the output. It compares no
values: that is left to `perfmodel.equivalence`. Each check returns a verb phrase about the candidate, or None
if it passes.
"""

from perfmodel.threads.analyse import SHARED_MEMORY
from perfmodel.threads.lower import distinct_bytes
from perfmodel.workload import Footprint, Workload

MAX_END_SHIFT = 0.01
"""The end of what is written in a buffer may move by this share."""
MAX_BYTES_RATIO = 1.3
"""The bytes written to a buffer may change by this factor, and the bytes read may fall by it."""
MAX_ARITHMETIC_RATIO = 1.6
"""The number of float operations may change by this factor."""


def overrun(baseline: Workload, candidate: Workload) -> str | None:
    """Say which buffer the candidate leaves although the baseline stays inside it."""
    newly_overrun = _overrun_buffers(candidate.footprint) - _overrun_buffers(baseline.footprint)
    if not newly_overrun:
        return None
    name = min(newly_overrun)
    return f"goes outside {name}" if name == SHARED_MEMORY else f"goes outside `{name}`"


def mismatch(baseline: Workload, candidate: Workload) -> str | None:
    """Give the first sign that the candidate computes something else than the baseline."""
    if complaint := overrun(baseline, candidate):
        return complaint
    if _reads_unwritten_shared(candidate.footprint) and not _reads_unwritten_shared(baseline.footprint):
        return "reads shared memory that it has not written"
    if complaint := _write_mismatch(baseline.footprint, candidate.footprint):
        return complaint
    if complaint := _read_mismatch(baseline, candidate):
        return complaint
    if not _is_within_ratio(_float_operations(baseline), _float_operations(candidate), MAX_ARITHMETIC_RATIO):
        return "does another amount of arithmetic"
    return None


def _write_mismatch(baseline: Footprint, candidate: Footprint) -> str | None:
    """Compare the plain stores to each buffer. How much atomics write depends on how the work is divided."""
    for name in sorted(baseline.writes.keys() - {SHARED_MEMORY, *baseline.accumulated}):
        expected = baseline.writes[name]
        actual = candidate.writes.get(name)
        if not actual or abs(actual.end_byte - expected.end_byte) > MAX_END_SHIFT * expected.end_byte:
            return f"writes another part of `{name}`"
        if not expected.total_bytes:
            continue
        if not _is_within_ratio(expected.total_bytes, actual.total_bytes, MAX_BYTES_RATIO):
            return f"writes another amount to `{name}`"
    return None


def _read_mismatch(baseline: Workload, candidate: Workload) -> str | None:
    candidate_bytes = _distinct_read_bytes(candidate)
    for name, baseline_bytes in _distinct_read_bytes(baseline).items():
        if candidate_bytes.get(name, 0) < baseline_bytes / MAX_BYTES_RATIO:
            return f"leaves part of `{name}` unread"
    return None


def _overrun_buffers(footprint: Footprint) -> set[str]:
    names = set()
    for name, extent in (*footprint.reads.items(), *footprint.writes.items()):
        if extent.first_byte < 0 or extent.end_byte > footprint.sizes[name]:
            names.add(name)
    return names


def _reads_unwritten_shared(footprint: Footprint) -> bool:
    return footprint.reads[SHARED_MEMORY].end_byte > footprint.writes[SHARED_MEMORY].end_byte


def _distinct_read_bytes(workload: Workload) -> dict[str, float]:
    """Estimate, by the buffer's name, the distinct bytes that the whole grid loads."""
    assert workload.threads
    return {
        traffic.buffer: min(traffic.span_bytes, distinct_bytes(traffic, workload, workload.programs))
        for traffic in workload.threads.traffic
        if traffic.kind == "load"
    }


def _float_operations(workload: Workload) -> float:
    """Estimate the float operations of the whole grid."""
    assert workload.threads
    return workload.threads.float_operations * workload.programs * workload.threads.busy_share


def _is_within_ratio(first: float, second: float, ratio: float) -> bool:
    return max(first, second) <= ratio * min(first, second)
