"""Whether two launches of a CUDA or HIP kernel do the same job, as far as their addresses and counts show."""

from perfmodel.threads.analyse import SHARED
from perfmodel.threads.lower import distinct_bytes
from perfmodel.workload import Footprint, Workload

END_SHARE, AMOUNT_RATIO, ARITHMETIC_RATIO = 0.01, 1.3, 1.6


def overrun(base: Workload, other: Workload) -> str | None:
    """As a verb phrase, how `other` leaves a buffer that `base` stays inside."""
    outside = sorted(_outside(other.footprint) - _outside(base.footprint))
    return f"goes outside {_quoted(outside[0])}" if outside else None


def mismatch(base: Workload, other: Workload) -> str | None:
    """Like `overrun`, for any sign that it computes something else."""
    old, new = base.footprint, other.footprint
    if found := overrun(base, other):
        return found
    if _reads_unwritten(new) and not _reads_unwritten(old):
        return "reads shared memory that it has not written"
    for name in sorted(old.writes.keys() - {SHARED, *old.accumulated}):
        before, after = old.writes[name], new.writes.get(name)
        if not after or abs(after.end_byte - before.end_byte) > END_SHARE * before.end_byte:
            return f"writes another part of `{name}`"
        if before.total_bytes and not _near(before.total_bytes, after.total_bytes, AMOUNT_RATIO):
            return f"writes another amount to `{name}`"
    read_before, read_after = _read_bytes(base), _read_bytes(other)
    if unread := [
        name for name, size in read_before.items() if read_after.get(name, 0) < size / AMOUNT_RATIO
    ]:
        return f"leaves part of `{unread[0]}` unread"
    same_arithmetic = _near(_arithmetic(base), _arithmetic(other), ARITHMETIC_RATIO)
    return None if same_arithmetic else "does another amount of arithmetic"


def _quoted(name: str) -> str:
    return name if name == SHARED else f"`{name}`"


def _outside(footprint: Footprint) -> set[str]:
    extents = (*footprint.reads.items(), *footprint.writes.items())
    return {name for name, own in extents if own.first_byte < 0 or own.end_byte > footprint.sizes[name]}


def _reads_unwritten(footprint: Footprint) -> bool:
    return footprint.reads[SHARED].end_byte > footprint.writes[SHARED].end_byte


def _read_bytes(workload: Workload) -> dict[str, float]:
    assert workload.threads
    loads = (own for own in workload.threads.traffic if own.kind == "load")
    return {
        own.buffer: min(own.span_bytes, distinct_bytes(own, workload, workload.programs)) for own in loads
    }


def _arithmetic(workload: Workload) -> float:
    assert workload.threads
    return workload.threads.float_operations * workload.programs * workload.threads.busy_share


def _near(one: float, other: float, ratio: float) -> bool:
    return max(one, other) <= ratio * min(one, other)
