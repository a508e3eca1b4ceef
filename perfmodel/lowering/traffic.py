"""Follows each access through L1 and L2 to DRAM."""

import math
from collections import Counter, defaultdict

from hardware_specs import GpuSpec
from perfmodel.lowering.instructions import Tallies, new_tallies
from perfmodel.lowering.plan import Plan
from perfmodel.program import CompilerFacts
from perfmodel.workload import LINE_BYTES, SECTOR_BYTES, Access, Requests

UNMERGED_STORE_SHARE = 0.1
"""L1 merges all but this share of what several instructions store to one sector, by the counters."""
SLICE_STRIDE_BYTES = 512
"""About so many neighbouring bytes share one queue for atomics, by the times of small targets."""


def _at_window(curve: tuple[float, ...], programs: float, grid_programs: int) -> float:
    """Read a curve that has a point for each power of two, extending it by its last slope."""
    if len(curve) == 1:
        return curve[0]
    last = len(curve) - 1
    step = min(int(math.log2(max(programs, 1))), last - 1)
    narrow, wide = 2**step, min(2 ** (step + 1), grid_programs)
    slope = (curve[step + 1] - curve[step]) / (wide - narrow)
    return max(curve[step], curve[step] + slope * (programs - narrow))


def _among_busy(curve: tuple[float, ...], programs: float, busy_share: float, grid_programs: int) -> float:
    """Like `_at_window`, for busy programs only. The curve's points count idle programs as zero."""
    if busy_share > 0.999:
        return _at_window(curve, programs, grid_programs)
    sampled = max(1.0, busy_share * min(2 ** (len(curve) - 1), grid_programs))
    within = _at_window(curve, min(programs, sampled), grid_programs) / max(busy_share, 1 / grid_programs)
    return min(within, curve[-1]) if programs < 0.9 * sampled else curve[-1] * max(1.0, programs / sampled)


def _window_bytes(access: Access, programs: float, plan: Plan) -> float:
    """The distinct bytes that an access touches in a window of `programs` neighbouring busy programs."""
    executions = access.count / plan.busy_share
    tile_bytes = executions * access.sectors * SECTOR_BYTES * access.fresh_share / access.repeats
    busy_share = access.tiles_by_window[0] if plan.busy_share < 1 else 1.0
    tiles, span = (
        _among_busy(curve, programs, busy_share, plan.workload.programs)
        for curve in (access.tiles_by_window, access.span_bytes_by_window)
    )
    return min(tile_bytes * max(tiles, 1), max(span, access.sectors * SECTOR_BYTES) if span else math.inf)


def free_l1_bytes(gpu: GpuSpec, facts: CompilerFacts, resident: int) -> int:
    return max(gpu.l1_bytes - (resident * facts.shared_bytes if gpu.vendor == "nvidia" else 0), 8192)


def program_traffic(plan: Plan, facts: CompilerFacts, resident: int, mix: Tallies) -> Tallies:
    """What one program moves between its SM and L2, and the round trips that it waits for, by loop."""
    workload, gpu, tallies = plan.workload, plan.gpu, new_tallies()
    programs = workload.programs * plan.busy_share
    on_sm = min(resident, math.ceil(programs / gpu.sm_count))
    l1_bytes = free_l1_bytes(gpu, facts, resident)
    first_accesses = [access for access in workload.accesses if not access.rereads]
    own_bytes = sum(access.count * access.distinct_bytes for access in first_accesses)
    kept, iteration_bytes = kept_in_l1(on_sm * own_bytes, l1_bytes), defaultdict[int, float](float)
    for access in workload.accesses:  # A line takes its room in L1 whatever share of it is fetched.
        iteration_bytes[access.loop] += on_sm * access.lines * access.fresh_share * LINE_BYTES
    waited: dict[int, list[tuple[float, float]]] = defaultdict(list)
    for index, access in enumerate(workload.accesses):
        tally, issued = tallies[access.loop], access.count * plan.instructions_per_thread(index)
        requests = _requests(plan, index)
        if not access.descriptor:
            copies = plan.threads / max(access.elements, gpu.warp_size) if access.kind == "load" else 1.0
            tally["l1_lines"] += access.count * requests.wavefronts * max(1.0, copies)
            tally["l1_requests"] += issued * plan.warps * access.active_share
        if access.kind == "atomic":
            tally["atomic_sectors"] += access.count * requests.updates
            tally["atomic_instructions"] += issued * plan.warps * access.active_share
            tally["awaited_atomics"] += issued * access.awaited
        if access.kind != "load":
            apart = 1.0 if access.kind == "atomic" else UNMERGED_STORE_SHARE
            sectors = access.sectors + apart * max(0.0, requests.sectors - access.sectors)
            tally["l2_write_bytes"] += access.count * sectors * SECTOR_BYTES
            tally["l2_lines"] += access.count * (
                access.lines + apart * max(0.0, requests.lines - access.lines)
            )
            unfilled = 1 - access.distinct_bytes / max(sectors * SECTOR_BYTES, 1e-9)
            tally["partial_sectors"] += access.count * sectors * min(1.0, max(0.0, 2 * unfilled))
            continue
        miss = 1.0
        if plan.stages[index] > 1 and not access.descriptor:
            tally["straddled_sectors"] += access.count * _straddled_sectors(access)
        if plan.stages[index] == 1:  # Prefetches bypass L1.
            miss = access.fresh_share / access.repeats * (1 - kept * access.rereads)
            if 0 < (step_bytes := access.step_bytes or 0) < SECTOR_BYTES:  # It stays in the same sectors.
                miss *= 1 - kept_in_l1(iteration_bytes[access.loop], l1_bytes) * (
                    1 - step_bytes / SECTOR_BYTES
                )
            miss *= _table_miss_share(access, miss, plan, l1_bytes)
            waited[access.loop].append((issued, miss))
        tally["l2_read_bytes"] += access.count * access.sectors * SECTOR_BYTES * miss
        tally["l2_lines"] += access.count * access.lines * miss
    for loop, counts in mix.items():  # The machine code may hold more loads than the IR.
        repeated = max(0.0, plan.warps * (counts["load"] + counts["store"]) - tallies[loop]["l1_requests"])
        tallies[loop]["l1_lines"] += repeated * (not plan.matrices)
    for loop, counts in mix.items():
        missing = _missing_waits(counts["load_waits"], waited[loop])
        tallies[loop]["round_trips"] += missing
        tallies[loop]["cached_round_trips"] += counts["load_waits"] - missing
    return tallies


def kept_in_l1(footprint_bytes: float, l1_bytes: float) -> float:
    """The share of a footprint that is still in L1 when it is read again."""
    return 1 / (1 + (footprint_bytes / l1_bytes) ** 2)


def _table_miss_share(access: Access, miss: float, plan: Plan, l1_bytes: float) -> float:
    """What fits in L1 whole is fetched once by each SM, however often its programs read it."""
    programs = plan.workload.programs * plan.busy_share
    table_bytes = _window_bytes(access, programs, plan)
    requested_bytes = plan.workload.programs * access.count * access.sectors * SECTOR_BYTES * miss
    first = min(1.0, min(plan.gpu.sm_count, programs) * table_bytes / max(requested_bytes, 1.0))
    return 1 - (1 - first) * kept_in_l1(table_bytes, l1_bytes) ** 2


def _straddled_sectors(access: Access) -> float:
    """The sectors that two async copies both fetch, because the tile's rows start in mid-sector."""
    if access.run_bytes < SECTOR_BYTES:
        return 0.0
    wanted = access.elements * access.active_share * access.element_bytes / SECTOR_BYTES
    return min(max(0.0, access.sectors - wanted) * access.run_bytes / SECTOR_BYTES, access.sectors)


def _missing_waits(waits: float, loads: list[tuple[float, float]]) -> float:
    """How many of a loop's waits miss L1. `loads` holds pairs of an instruction count and a miss share."""
    missing = sum(issued * miss for issued, miss in loads) if loads else waits
    return min(waits, missing)


def _requests(plan: Plan, index: int) -> Requests:
    """Without the lanes' addresses, a tile that is not dense is taken to be spread at random."""
    access = plan.workload.accesses[index]
    active = access.elements * access.active_share
    is_dense = access.distinct_bytes > 0.7 * active * access.element_bytes
    updates = access.sectors if is_dense else active / plan.vectors[index]
    return plan.requests(index) or Requests(access.lines, access.sectors, updates, access.lines)


def queued_updates(requests: Requests, target_bytes: float) -> float:
    """How many atomic updates queue at one slice of L2. The sectors of one line go through it together."""
    together = (requests.sectors / max(requests.lines, 1e-9)) ** 0.5
    return requests.updates / max(1.0, together) / max(1.0, target_bytes / SLICE_STRIDE_BYTES)


def launch_traffic(plan: Plan, resident: int) -> dict[str, float]:
    """The fields of `Demand` that describe the whole launch's use of L2 and DRAM."""
    workload, programs = plan.workload, max(1.0, plan.workload.programs * plan.busy_share)
    wave = min(programs, resident * plan.gpu.sm_count)
    by_wave: Counter[tuple[str, bool]] = Counter()
    distinct: Counter[tuple[str, bool]] = Counter()
    totals: dict[str, float] = defaultdict(float)
    stored: Counter[str] = Counter()
    for index, access in enumerate(workload.accesses):
        in_wave = _window_bytes(access, wave, plan)
        if access.rereads:
            totals["reread_bytes"] += in_wave * programs / wave
            totals["reread_distance_bytes"] = max(totals["reread_distance_bytes"], in_wave)
            continue
        is_load = access.kind == "load"
        key, whole = (access.buffer, is_load), _window_bytes(access, programs, plan)
        by_wave[key] += round(in_wave)
        distinct[key] += round(whole)
        tile_span = access.span_bytes_by_window[0] / max(access.count, 1)
        if tile_span > 2 * access.elements * access.element_bytes or access.count > 1:
            shortness = LINE_BYTES / (LINE_BYTES + (access.run_bytes or access.element_bytes))
            totals["scattered_read_bytes" if is_load else "scattered_write_bytes"] += whole * shortness
        if access.kind == "atomic":
            queued = queued_updates(_requests(plan, index), whole)
            totals["contended_atomics"] += workload.programs * access.count * queued
        if access.kind == "store":
            stored[access.buffer] += round(workload.programs * access.count * access.distinct_bytes)
    for (buffer, is_load), amount in distinct.items():
        extent = (workload.footprint.reads if is_load else workload.footprint.writes).get(buffer)
        once = min(amount, extent.end_byte - extent.first_byte) if extent and extent.exact else amount
        once = min(once, workload.footprint.sizes.get(buffer, once))
        totals["first_read_bytes" if is_load else "written_bytes"] += once
        if not is_load and buffer in workload.footprint.accumulated:
            totals["first_read_bytes"] += once
        elif not is_load and buffer in stored:
            totals["unfilled_bytes"] += max(0.0, once - stored[buffer])
        wave_bytes = min(once, by_wave[buffer, is_load])
        totals["wave_bytes"] += wave_bytes
        totals["refetch_bytes"] += max(0.0, wave_bytes * programs / wave - once)
    parts = "first_read written unfilled refetch wave reread reread_distance scattered_read scattered_write"
    names = ["contended_atomics", *(f"{part}_bytes" for part in parts.split())]
    return {name: totals[name] for name in names}
