"""Builds a launch's `Footprint`: the range of bytes (the *extent*) that it reads and writes in each buffer.

The tuner compares the footprints of two configurations to see whether they do the same job, and the model
uses a footprint to bound the bytes that come from DRAM. The addresses come from a trace of the kernel, in
which a *survey* saw the corners of the tiles in many programs, and a *detailed* pass saw whole tiles in a
few. An *access* is a load, a store or an atomic.
"""

import hashlib
import math

from perfmodel.analysis import memory
from perfmodel.analysis.footprint import merge
from perfmodel.analysis.trace import KernelTrace
from perfmodel.ir.dataflow import ACCESSES, LOOPS, address_operands
from perfmodel.ir.syntax import Operation
from perfmodel.program import Pointer
from perfmodel.workload import Access, Extent, Footprint

_DIGEST_CHARACTERS = 16


def build_footprint(trace: KernelTrace, accesses: list[Access]) -> Footprint:
    """Combine the accesses' address ranges by buffer. `accesses` describe `trace.accesses`, in order."""
    reads: dict[str, Extent] = {}
    writes: dict[str, Extent] = {}
    uncertain_operations = _steered_by_assumed_loops(trace)
    for operation, access in zip(trace.accesses, accesses, strict=True):
        extent = _extent(trace, operation, access, is_certain=operation not in uncertain_operations)
        if extent:
            extents = reads if access.kind == "load" else writes
            extents[access.buffer] = merge(extents.get(access.buffer), extent)

    loads = [operation for operation in trace.accesses if ACCESSES[operation.name] == "load"]
    stores = [operation for operation in trace.accesses if ACCESSES[operation.name] != "load"]
    return Footprint(
        sizes={buffer.name: buffer.size_bytes for buffer in trace.program.buffers},
        reads=reads,
        writes=writes,
        accumulated=tuple(sorted({access.buffer for access in accesses if access.kind == "atomic"})),
        read_order=_digest_of_starts(trace, loads),
        write_order=_digest_of_starts(trace, stores),
    )


def _extent(trace: KernelTrace, operation: Operation, access: Access, is_certain: bool) -> Extent | None:
    """Return the bytes that one access covers, or None if it is in no buffer or is always masked."""
    surveyed = trace.ranges[operation]
    detailed = trace.tiles[operation]
    buffer_index = trace.buffer_index(operation)
    if buffer_index is None or not (surveyed.high.any() or detailed.high):
        return None

    low = int(surveyed.low.min())
    high = int(surveyed.high.max())
    if detailed.low:
        low = min(low, detailed.low)
    if detailed.high:
        high = max(high, detailed.high)
    buffer_start = memory.address_of(Pointer(buffer_index))
    moved_bytes = math.prod(trace.program.grid) * access.count * access.distinct_bytes
    return Extent(
        first_byte=low - buffer_start,
        end_byte=high - buffer_start,
        total_bytes=max(moved_bytes, 1.0),
        exact=surveyed.exact and is_certain,
    )


def _steered_by_assumed_loops(trace: KernelTrace) -> set[Operation]:
    """Return the operations in a loop whose length was assumed, and the accesses that use its results.

    An assumed branch leaves a range exact, because the trace follows both of its arms.
    """
    assumed_loops = [operation for operation in trace.assumptions if operation.name in LOOPS]
    uncertain_values = trace.flow.downstream(result for loop in assumed_loops for result in loop.results)
    steered = set()
    for access in trace.accesses:
        if not uncertain_values.isdisjoint(address_operands(access)):
            steered.add(access)
    for loop in assumed_loops:
        steered.update(loop.walk())
    return steered


def _digest_of_starts(trace: KernelTrace, accesses: list[Operation]) -> str:
    """Hash the first address of each access in each program, which changes if programs swap their tiles."""
    starts = b"".join(trace.ranges[access].first.tobytes() for access in accesses)
    return hashlib.sha256(starts).hexdigest()[:_DIGEST_CHARACTERS]
