"""Compares the memory that two configurations of a kernel touch, to catch one that does another job.

A `Footprint` holds, for each buffer, the range of bytes (an `Extent`) that a launch reads and the range that
it writes. The *baseline* is the script's own configuration, and a *candidate* is one that the tuner
proposes. For example, a candidate with half the block size and the same grid leaves half the output
unwritten, which shows here before anything is compiled or run.

An extent is *exact* if its ends do not depend on loaded or guessed values. Only exact ends are compared.
"""

from collections.abc import Container, Iterable, Iterator

from perfmodel.workload import Extent, Footprint

COVERAGE_TOLERANCE = 1.4
"""The factor by which two totals of bytes may differ and still count as equal.

Totals come from a sample of programs. A wrong block size changes them by a factor of two or more.
"""


def merge(first: Extent | None, second: Extent) -> Extent:
    """Return the extent that covers two extents of one buffer."""
    if first is None:
        return second
    return Extent(
        first_byte=min(first.first_byte, second.first_byte),
        end_byte=max(first.end_byte, second.end_byte),
        total_bytes=first.total_bytes + second.total_bytes,
        exact=first.exact and second.exact,
    )


def difference(baseline: Footprint, candidate: Footprint, overread: Container[str] = ()) -> str | None:
    """Describe how the candidate touches other bytes than the baseline, or return None if it does not.

    The description is a verb phrase, such as "leaves part of `out` unwritten". The candidate is allowed to
    read less of the buffers named in `overread`.
    """
    for name, size_bytes in baseline.sizes.items():
        if fault := _write_fault(name, size_bytes, baseline.writes.get(name), candidate.writes.get(name)):
            return fault
    for name, old, new in _exact_reads(baseline.sizes, baseline, candidate):
        if _leaves_buffer(old, new, baseline.sizes[name]):
            return f"reads outside `{name}`"
    for name in sorted(less_read(baseline, candidate)):
        if name not in overread:
            return f"leaves part of `{name}` unread"
    for name in less_written(baseline, candidate):
        if baseline.writes[name].exact:
            return f"leaves part of `{name}` unwritten"
    return None


def less_read(baseline: Footprint, candidate: Footprint) -> set[str]:
    """Return the buffers in which the candidate's reads stop short of an end of the baseline's."""
    exact_reads = _exact_reads(baseline.reads, baseline, candidate)
    return {name for name, old, new in exact_reads if _falls_short(old, new)}


def less_written(baseline: Footprint, candidate: Footprint) -> list[str]:
    """Return the buffers that the baseline writes once over, and the candidate with far fewer bytes."""
    return [name for name, ratio in _written_ratios(baseline, candidate) if ratio < 1 / COVERAGE_TOLERANCE]


def more_written(baseline: Footprint, candidate: Footprint) -> list[str]:
    """Return the buffers that the baseline writes once over, and the candidate with far more bytes."""
    return [name for name, ratio in _written_ratios(baseline, candidate) if ratio > COVERAGE_TOLERANCE]


def _exact_reads(
    names: Iterable[str], baseline: Footprint, candidate: Footprint
) -> Iterator[tuple[str, Extent, Extent]]:
    """Yield each named buffer that both read with exact extents, the baseline's and then the candidate's."""
    for name in names:
        old = baseline.reads.get(name)
        new = candidate.reads.get(name)
        if old and new and old.exact and new.exact:
            yield name, old, new


def _written_ratios(baseline: Footprint, candidate: Footprint) -> Iterator[tuple[str, float]]:
    """Yield the candidate's written bytes over the baseline's, for each buffer that is written once over.

    Where bytes are written several times, as by atomics, the total rightly depends on the block sizes.
    """
    for name, old in baseline.writes.items():
        is_written_once = old.total_bytes < COVERAGE_TOLERANCE * (old.end_byte - old.first_byte)
        if is_written_once and name in candidate.writes and name not in baseline.accumulated:
            yield name, candidate.writes[name].total_bytes / old.total_bytes


def _write_fault(name: str, size_bytes: int, old: Extent | None, new: Extent | None) -> str | None:
    """Describe how the ends of the candidate's writes (`new`) differ from the baseline's (`old`), if so."""
    if old is None or new is None or not (old.exact and new.exact):
        return None
    if _leaves_buffer(old, new, size_bytes):
        return f"writes outside `{name}`"
    if _falls_short(old, new):
        return f"leaves part of `{name}` unwritten"
    if new.first_byte != old.first_byte or new.end_byte != old.end_byte:
        return f"writes more of `{name}`"
    return None


def _leaves_buffer(old: Extent, new: Extent, size_bytes: int) -> bool:
    """Return whether `new` goes outside a buffer, and further than `old` does."""
    return new.end_byte > max(size_bytes, old.end_byte) or new.first_byte < min(0, old.first_byte)


def _falls_short(old: Extent, new: Extent) -> bool:
    """Return whether `new` misses either end of `old`."""
    return new.end_byte < old.end_byte or new.first_byte > old.first_byte
