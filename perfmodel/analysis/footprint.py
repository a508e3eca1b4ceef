"""Which bytes of which buffers a grid reads and writes, and whether two tilings agree on that."""

import hashlib
from collections.abc import Container, Iterable, Iterator, Mapping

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


def less_read(baseline: Footprint, candidate: Footprint) -> set[str]:
    """The buffers of which `candidate` leaves a part unread."""
    pairs = ((name, old, candidate.reads.get(name)) for name, old in baseline.reads.items())
    return {name for name, old, new in pairs if new and old.exact and new.exact and _falls_short(old, new)}


def difference(baseline: Footprint, candidate: Footprint, overread: Container[str] = ()) -> str | None:
    """Describe, as a verb phrase, how `candidate` touches other bytes than `baseline`, or return None.

    It may read less of the buffers in `overread`.
    """
    sides = ("write", baseline.writes, candidate.writes), ("read", baseline.reads, candidate.reads)
    for verb, before, after in sides:
        for name, size in baseline.sizes.items():
            if found := _compare(verb, name, size, before, after):
                return found
    if unread := sorted(name for name in less_read(baseline, candidate) if name not in overread):
        return f"leaves part of `{unread[0]}` unread"
    thinned = (name for name in less_written(baseline, candidate) if baseline.writes[name].exact)
    return next((f"leaves part of `{name}` unwritten" for name in thinned), None)


def less_written(baseline: Footprint, candidate: Footprint) -> list[str]:
    """The buffers that `baseline` writes once over, and to which `candidate` writes far fewer bytes."""
    return [name for name, ratio in _written_ratios(baseline, candidate) if ratio < 1 / COVERAGE_TOLERANCE]


def more_written(baseline: Footprint, candidate: Footprint) -> list[str]:
    return [name for name, ratio in _written_ratios(baseline, candidate) if ratio > COVERAGE_TOLERANCE]


def _written_ratios(baseline: Footprint, candidate: Footprint) -> Iterator[tuple[str, float]]:
    for name, old in baseline.writes.items():
        once = old.total_bytes < COVERAGE_TOLERANCE * (old.end_byte - old.first_byte)
        if once and name in candidate.writes and name not in baseline.accumulated:
            yield name, candidate.writes[name].total_bytes / old.total_bytes


def _falls_short(old: Extent, new: Extent) -> bool:
    return new.end_byte < old.end_byte or new.first_byte > old.first_byte


def _compare(
    verb: str, name: str, size: int, before: Mapping[str, Extent], after: Mapping[str, Extent]
) -> str | None:
    old, new = before.get(name), after.get(name)
    if old is None or new is None or not (old.exact and new.exact):
        return None
    if new.end_byte > max(size, old.end_byte) or new.first_byte < min(0, old.first_byte):
        return f"{verb}s outside `{name}`"
    if verb == "write" and _falls_short(old, new):
        return f"leaves part of `{name}` unwritten"
    if verb == "write" and (new.first_byte, new.end_byte) != (old.first_byte, old.end_byte):
        return f"writes more of `{name}`"
    return None
