"""Where a CUDA or HIP kernel spends its clocks, and what its work would be with better addresses."""

import math
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace

from hardware_specs import GpuSpec
from perfmodel.threads.work import ThreadWork
from perfmodel.workload import LINE_BYTES, SECTOR_BYTES

WASTE = 1.9


def clocks_by_line(work: ThreadWork, gpu: GpuSpec) -> dict[str, dict[str, float]]:
    """By `file:line` and pipeline. A buffer's traffic is charged to its costliest line."""
    clocks: dict[str, dict[str, float]] = defaultdict(lambda: defaultdict(float))
    for line, count in work.instructions_by_line.items():
        clocks[line]["arithmetic"] += count * gpu.warp_size / gpu.issue_lanes_per_clock
    clocks[str(work.shared.line)]["memory"] += work.shared.wavefronts
    dram_bytes_per_clock = gpu.dram_bandwidth_gb_s * 1e3 / gpu.clock_mhz / gpu.sm_count
    for own in work.traffic:
        from_dram = own.block_bytes * math.prod(own.new_shares) / dram_bytes_per_clock
        clocks[str(own.line)]["memory"] += max(own.lines, from_dram)
    return {f"{work.file}:{line}": parts for line, parts in clocks.items() if line != "0"}


def improvements(work: ThreadWork) -> Iterator[tuple[str, str, str, str, ThreadWork]]:
    """The kind, the line, the problem and the change of a finding, with the work that it would leave."""
    for index, own in enumerate(work.traffic):
        needed = max(own.requests, own.distinct_bytes / SECTOR_BYTES)
        if own.kind != "atomic" and own.sectors > WASTE * needed:
            lines, runs = max(own.requests, own.distinct_bytes / LINE_BYTES), own.requests
            touched_bytes = max(min(own.touched_bytes, needed * SECTOR_BYTES), own.block_bytes)
            better = replace(
                own, sectors=needed, lines=lines, wavefronts=lines, runs=runs, touched_bytes=touched_bytes
            )
            excess = f"{own.sectors / needed:.0f} times the sectors that it needs"
            problem = f"a warp's {own.kind} of `{own.buffer}` touches {excess}"
            change = "give neighbouring threads neighbouring addresses, through shared memory if need be"
            traffic = (*work.traffic[:index], better, *work.traffic[index + 1 :])
            yield "strided", f"{work.file}:{own.line}", problem, change, replace(work, traffic=traffic)
    shared = work.shared
    if shared.wavefronts > WASTE * (needed := max(shared.requests, shared.data_wavefronts)):
        problem = f"bank conflicts make shared memory take {shared.wavefronts / needed:.0f} times as long"
        padded = replace(work, shared=replace(shared, wavefronts=needed))
        yield "bank_conflict", f"{work.file}:{shared.line}", problem, "pad or swizzle its rows", padded
