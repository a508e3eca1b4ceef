"""What a `ThreadWork` demands of one GPU."""

import math
from collections import defaultdict

from hardware_specs import GpuSpec
from perfmodel.demand import Demand, Phase
from perfmodel.lowering.matrix import capability
from perfmodel.lowering.resources import resident_programs
from perfmodel.lowering.traffic import free_l1_bytes, kept_in_l1, queued_updates
from perfmodel.threads.work import ThreadWork, Traffic
from perfmodel.workload import BANK_BYTES, BANKS, LINE_BYTES, SECTOR_BYTES, Requests, Workload

_LAUNCH_PARTS = (
    "first_read written unfilled refetch wave reread reread_distance scattered_read scattered_write"
)
Amounts = defaultdict[str, float]


def lower_threads(workload: Workload, work: ThreadWork, gpu: GpuSpec) -> Demand:
    warps, facts = math.ceil(work.threads / gpu.warp_size), work.facts
    resident, programs = resident_programs(facts, warps, gpu), max(1.0, workload.programs * work.busy_share)
    on_sm, l1_bytes = min(resident, math.ceil(programs / gpu.sm_count)), free_l1_bytes(gpu, facts, resident)
    phase, launch = _instructions(work, gpu), defaultdict[str, float](float)
    reuse_bytes = on_sm * sum(own.reuse_distance_bytes for own in work.traffic if own.kind == "load")
    evicted, missing = 1 - kept_in_l1(reuse_bytes, l1_bytes), 0.0
    for traffic in work.traffic:
        whole_bytes = distinct_bytes(traffic, workload, programs)
        wave = min(programs, resident * gpu.sm_count)
        _add_launch(launch, traffic, whole_bytes, distinct_bytes(traffic, workload, wave), programs / wave)
        kept = min(1.0, gpu.sm_count / programs) if whole_bytes < l1_bytes / 2 else 1.0
        missing += _add_block(phase, traffic, work, gpu, evicted, kept)
        if traffic.kind == "load":
            launch["reread_bytes"] += programs * evicted * (traffic.touched_bytes - traffic.block_bytes)
        if traffic.kind == "atomic":
            requests = Requests(traffic.lines, traffic.sectors, _atomic_sectors(traffic), traffic.wavefronts)
            launch["contended_atomics"] += programs * queued_updates(requests, whole_bytes)
            launch["first_read_bytes"] += whole_bytes
        if traffic.kind == "store":
            launch["unfilled_bytes"] += max(0.0, whole_bytes - programs * traffic.distinct_bytes)
    launch["reread_distance_bytes"] = reuse_bytes * gpu.sm_count
    missing_waits = min(work.chain["load_waits"], missing)
    return Demand(
        steady=Phase(),
        rest=Phase(
            **phase,
            round_trips=missing_waits + work.chain["copy_waits"],
            cached_round_trips=work.chain["load_waits"] - missing_waits,
        ),
        prefetch_distance=1,
        programs=programs,
        idle_programs=workload.programs - programs,
        longest_program=workload.longest_program,
        warps=warps,
        resident_programs=resident,
        code_instructions=work.code_instructions,
        l1_bytes=l1_bytes,
        spill_bytes_per_sm=on_sm * work.threads * facts.spill_bytes * bool(work.counts.get("spill")),
        contended_atomics=launch["contended_atomics"],
        **{name: launch[name] for name in (f"{part}_bytes" for part in _LAUNCH_PARTS.split())},
    )


def distinct_bytes(traffic: Traffic, workload: Workload, programs: float) -> float:
    """What so many blocks, neighbours in launch order, touch between them."""
    total_bytes = traffic.block_bytes
    for size, new_share in zip(workload.grid, traffic.new_shares, strict=True):
        total_bytes *= 1 + (min(programs, size) - 1) * new_share
        programs = max(1.0, programs / size)
    size_bytes = workload.footprint.sizes.get(traffic.buffer, math.inf)
    return min(total_bytes, max(size_bytes, SECTOR_BYTES))


def _instructions(work: ThreadWork, gpu: GpuSpec) -> Amounts:
    counts, shared, phase = defaultdict(float, work.counts), work.shared, defaultdict[str, float](float)
    phase["instructions"] = sum(counts.values())
    for unit in ("float", "integer", "special", "double", "spill"):
        phase[f"{unit}_instructions"] = counts[unit]
    phase["memory_instructions"] = counts["load"] + counts["store"] + counts["shared"]
    # Where the assembler merges neighbouring accesses, a broadcast takes fewer clocks and a conflict as many.
    merged = min(1.0, counts["shared"] * gpu.warp_size / BANKS / max(shared.requests, 1e-9))
    wavefronts = max(shared.data_wavefronts, shared.wavefronts - (1 - merged) * shared.requests)
    phase["shared_bytes"] = BANK_BYTES * (BANKS * wavefronts + gpu.warp_size * counts["shuffle"])
    phase["stall_clocks"], phase["barriers"] = work.chain["stall_clocks"], work.chain["barrier"]
    phase["shuffle_steps"] = work.chain["shuffle"]
    kind = "legacy_tensor_clocks" if capability(gpu) == 90 or gpu.tensor_memory_columns else "tensor_clocks"
    for dtype, flops in work.tensor_flops.items():
        phase[kind] += flops / gpu.tensor_flops_per_clock.get(dtype, 2 * gpu.fp32_lanes_per_clock)
    return phase


def _add_block(
    phase: Amounts, traffic: Traffic, work: ThreadWork, gpu: GpuSpec, evicted: float, kept: float
) -> float:
    """Returns how many of one warp's loads miss L1."""
    loading = traffic.kind == "load"
    requests = sum(own.requests for own in work.traffic if (own.kind == "load") == loading)
    merged = min(1.0, work.counts.get("load" if loading else "store", 0.0) / requests)
    phase["l1_requests"] += merged * traffic.requests
    phase["l1_lines"] += max(merged * traffic.wavefronts, traffic.distinct_bytes / gpu.l1_bytes_per_clock)
    moved_bytes = traffic.sectors * SECTOR_BYTES * merged
    if loading:
        moved_bytes = kept * (traffic.block_bytes + evicted * (traffic.touched_bytes - traffic.block_bytes))
    moved_bytes = max(moved_bytes, traffic.block_bytes * (not loading))
    phase["l2_read_bytes" if loading else "l2_write_bytes"] += moved_bytes
    share = moved_bytes / (traffic.sectors * SECTOR_BYTES)
    phase["l2_lines"] += share * traffic.lines
    if traffic.kind == "atomic":
        phase["atomic_sectors"] += _atomic_sectors(traffic)
        phase["atomic_instructions"] += traffic.requests
    if not loading:
        phase["partial_sectors"] += (
            moved_bytes / SECTOR_BYTES * min(1.0, 2 * max(0.0, 1 - traffic.distinct_bytes / moved_bytes))
        )
    return loading * min(traffic.requests / math.ceil(work.threads / gpu.warp_size), share * traffic.lines)


def _atomic_sectors(traffic: Traffic) -> float:
    """Threads that update the same address take turns."""
    return traffic.sectors * traffic.requested_bytes / traffic.distinct_bytes


def _add_launch(
    launch: Amounts, traffic: Traffic, whole_bytes: float, wave_bytes: float, waves: float
) -> None:
    loading = traffic.kind == "load"
    launch["first_read_bytes" if loading else "written_bytes"] += whole_bytes
    launch["wave_bytes"] += wave_bytes
    launch["refetch_bytes"] += max(0.0, wave_bytes * waves - whole_bytes)
    shortness = LINE_BYTES / (LINE_BYTES + traffic.touched_bytes / traffic.runs)
    launch["scattered_read_bytes" if loading else "scattered_write_bytes"] += whole_bytes * shortness
