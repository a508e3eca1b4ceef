"""Explains where a CUDA or HIP kernel spends its clocks, and which changes to its addresses would help.

Both rest on a `ThreadWork`: the counts of what one block does. An improvement comes with the work that would
be left after it, so that the model can predict how much time it would save.

A request is one warp's execution of an access. A sector is 32 bytes, the least that global memory moves. A
wavefront is one pass through the banks of L1 or of shared memory.
"""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

from hardware_specs import GpuSpec
from perfmodel.thread_work import ThreadWork, Traffic
from perfmodel.workload import LINE_BYTES, SECTOR_BYTES

MIN_WASTE_RATIO = 1.9
"""An access is reported if it takes more than this many times the sectors or the wavefronts that it needs."""
_UNKNOWN_LINE = "0"


class ThreadImprovement(NamedTuple):
    """A change to a kernel's source that would reduce its work."""

    kind: str
    """`strided` or `bank_conflict`."""
    line: str
    """`file:line` in the kernel's source."""
    problem: str
    change: str
    work: ThreadWork
    """What a block would do after the change."""


def clocks_by_line(work: ThreadWork, gpu: GpuSpec) -> dict[str, dict[str, float]]:
    """Estimate one block's clocks by `file:line`, and then by `arithmetic` or `memory`.

    All the traffic of a buffer, or of shared memory, is charged to the line that causes most of it.
    """
    clocks: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for line, instructions in work.instructions_by_line.items():
        clocks[line]["arithmetic"] += instructions * gpu.warp_size / gpu.issue_lanes_per_clock
    clocks[str(work.shared.line)]["memory"] += work.shared.wavefronts

    dram_bytes_per_sm_clock = gpu.dram_bandwidth_gb_s * 1e3 / gpu.clock_mhz / gpu.sm_count
    for traffic in work.traffic:
        # Only the bytes that no neighbouring block has fetched come from DRAM.
        unshared_bytes = traffic.block_bytes * math.prod(traffic.new_shares)
        dram_clocks = unshared_bytes / dram_bytes_per_sm_clock
        cache_clocks = traffic.lines  # L1 serves one cache line in a clock.
        clocks[str(traffic.line)]["memory"] += max(cache_clocks, dram_clocks)
    return {f"{work.file}:{line}": parts for line, parts in clocks.items() if line != _UNKNOWN_LINE}


def improvements(work: ThreadWork) -> Iterator[ThreadImprovement]:
    """Yield an improvement for each strided access to global memory, and one for bank conflicts."""
    for position, traffic in enumerate(work.traffic):
        needed_sectors = max(traffic.requests, traffic.distinct_bytes / SECTOR_BYTES)
        if traffic.kind == "atomic" or traffic.sectors <= MIN_WASTE_RATIO * needed_sectors:
            continue
        improved_traffic = list(work.traffic)
        improved_traffic[position] = _coalesced(traffic, needed_sectors)
        excess = f"{traffic.sectors / needed_sectors:.0f} times the sectors that it needs"
        yield ThreadImprovement(
            kind="strided",
            line=f"{work.file}:{traffic.line}",
            problem=f"a warp's {traffic.kind} of `{traffic.buffer}` touches {excess}",
            change="give neighbouring threads neighbouring addresses, through shared memory if need be",
            work=replace(work, traffic=tuple(improved_traffic)),
        )

    shared = work.shared
    needed_wavefronts = max(shared.requests, shared.data_wavefronts)
    if shared.wavefronts > MIN_WASTE_RATIO * needed_wavefronts:
        slowdown = shared.wavefronts / needed_wavefronts
        yield ThreadImprovement(
            kind="bank_conflict",
            line=f"{work.file}:{shared.line}",
            problem=f"bank conflicts make shared memory take {slowdown:.0f} times as long",
            change="pad or swizzle its rows",
            work=replace(work, shared=replace(shared, wavefronts=needed_wavefronts)),
        )


def _coalesced(traffic: Traffic, needed_sectors: float) -> Traffic:
    """Return the traffic as it would be if the bytes of each request were contiguous."""
    needed_lines = max(traffic.requests, traffic.distinct_bytes / LINE_BYTES)
    touched_bytes = min(traffic.touched_bytes, needed_sectors * SECTOR_BYTES)
    return replace(
        traffic,
        sectors=needed_sectors,
        lines=needed_lines,
        wavefronts=needed_lines,
        runs=traffic.requests,
        touched_bytes=max(touched_bytes, traffic.block_bytes),
    )
