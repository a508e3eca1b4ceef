"""Which bytes of which buffers a grid reads and writes, and whether two tilings agree on that."""

import hashlib
from collections.abc import Iterable, Mapping

from perfmodel.analysis.integers import Array
from perfmodel.workload import Extent, Footprint

COVERAGE_TOLERANCE = 1.4
"""Totals come from a sample of programs. A wrong block size changes them by a factor of two or more."""


def merge(first: Extent | None, second: Extent) -> Extent:
    if first is None:
        return second
    return Extent(
        min(first.first_byte, second.first_byte),
        max(first.end_byte, second.end_byte),
        first.total_bytes + second.total_bytes,
        first.exact and second.exact,
    )


def digest(arrays: Iterable[Array]) -> str:
    return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]


def difference(baseline: Footprint, candidate: Footprint) -> str | None:
    """Describe, as a verb phrase, how `candidate` touches other bytes than `baseline`, or return None."""
    sides = ("write", baseline.writes, candidate.writes), ("read", baseline.reads, candidate.reads)
    for verb, before, after in sides:
        for name, size in baseline.sizes.items():
            if found := _compare(verb, name, size, before, after):
                return found
    for name, extent in baseline.writes.items():
        ratio = candidate.writes[name].total_bytes / extent.total_bytes if name in candidate.writes else 1
        once = extent.total_bytes < COVERAGE_TOLERANCE * (extent.end_byte - extent.first_byte)
        if extent.exact and once and name not in baseline.accumulated and ratio < 1 / COVERAGE_TOLERANCE:
            return f"leaves part of `{name}` unwritten"
    return None


def _compare(
    verb: str, name: str, size: int, before: Mapping[str, Extent], after: Mapping[str, Extent]
) -> str | None:
    old, new = before.get(name), after.get(name)
    if old is None or new is None or not (old.exact and new.exact):
        return None
    if new.end_byte > max(size, old.end_byte) or new.first_byte < min(0, old.first_byte):
        return f"{verb}s outside `{name}`"
    if new.end_byte < old.end_byte or new.first_byte > old.first_byte:
        return f"leaves part of `{name}` {'unwritten' if verb == 'write' else 'unread'}"
    if verb == "write" and (new.first_byte, new.end_byte) != (old.first_byte, old.end_byte):
        return f"writes more of `{name}`"
    return None
