"""How long a `Demand` takes.

A wave of programs takes a smooth maximum of three limits: one program's chain of dependent steps, the
busiest pipeline of an SM, and the memory system that all SMs share. The arithmetic is numpy's, so that a
demand whose fields are arrays (see `stack`) is timed in one call.
"""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from hardware_specs import GpuSpec
from perfmodel.calibration import Calibration
from perfmodel.demand import Demand, Phase

Amount = Any
"""A float, or an array with one for each demand."""

_QUEUED = ("tensor", "shared", "port")
"""Pipelines that work from queues, and so overlap better than those that warps wait on."""


@dataclass(frozen=True)
class Timing:
    time_us: Amount
    limits_us: dict[str, Amount]
    """What each pipeline, the latency chain and the launch would take alone."""


def stack(records: Sequence[Any]) -> Any:
    """Turn a sequence of demands into one demand of arrays."""
    if isinstance(records[0], Demand | Phase):
        columns = {
            each.name: [getattr(record, each.name) for record in records] for each in fields(records[0])
        }
        return type(records[0])(**{name: stack(column) for name, column in columns.items()})
    return np.array(records, dtype=float)


def smooth_maximum(sharpness: Amount, *amounts: Amount) -> Amount:
    return sum(amount**sharpness for amount in amounts) ** (1 / sharpness)


def time_demand(demand: Demand, gpu: GpuSpec, constants: Calibration, method: str = "cold") -> Timing:
    """`method` is `cold`, or `graph` for launches that follow one another and find their data in L2."""
    cold = method == "cold"
    absent = 1.0 if cold else _absent_share(demand, gpu, constants)
    steady, rest = (_pipe_clocks(phase, gpu, constants) for phase in (demand.steady, demand.rest))
    pipes = {name: steady[name] + rest[name] for name in steady}
    pipes["dispatch"] = constants.dispatch_clocks + constants.dispatch_clocks_per_warp * demand.warps
    dram_bytes = absent * _dram_bytes(demand, gpu, constants)
    dram_bytes += cold * np.minimum(demand.first_read_bytes, gpu.l2_bytes) * constants.dirty_eviction_share
    shared = _shared_clocks(demand, dram_bytes, gpu, constants)
    chain = _chain_clocks(demand, steady, rest, absent, gpu, constants)
    queued = smooth_maximum(constants.queued_sharpness, *(pipes[name] for name in _QUEUED))
    on_sm = smooth_maximum(
        constants.pipe_sharpness, queued, *(pipes[name] for name in pipes if name not in _QUEUED)
    )
    on_memory = smooth_maximum(constants.memory_sharpness, *shared.values()) / demand.programs

    slots = demand.resident_programs * gpu.sm_count
    waves = demand.programs / slots
    full_waves, left_over = np.divmod(demand.programs, slots)
    drift = full_waves / (full_waves + constants.lockstep_waves)
    sharpness = constants.first_wave_sharpness * (1 - drift) + constants.steady_sharpness * drift

    def wave(programs: Amount, longest: Amount = 1.0) -> Amount:
        on_busiest = np.ceil(programs / gpu.sm_count) - 1 + longest
        return smooth_maximum(sharpness, longest * chain, on_busiest * on_sm, programs * on_memory)

    lockstep = full_waves * wave(slots) + (left_over > 0) * wave(np.maximum(left_over, 1))
    fluid = waves * wave(slots) + constants.drain_share * wave(1)
    clocks = lockstep * (1 - drift) + fluid * drift
    clocks = clocks + constants.uneven_tail_share * (demand.longest_program - 1) * wave(1)
    clocks = np.maximum(clocks, wave(1, demand.longest_program))
    clocks = clocks + cold * constants.code_fetch_clocks * demand.code_instructions

    on_busiest = np.ceil(demand.programs / gpu.sm_count)
    limits = {name: amount * on_busiest for name, amount in pipes.items()}
    limits["l2"] = np.maximum(limits.pop("port"), shared.pop("l2"))
    limits |= shared | {"latency": chain * np.ceil(waves)}
    limits_us = {name: amount / gpu.clock_mhz for name, amount in limits.items()}
    limits_us["launch"] = (constants.cold_floor_us if cold else constants.graph_floor_us) + 0 * clocks
    return Timing(limits_us["launch"] + clocks / gpu.clock_mhz, limits_us)


def _pipe_clocks(phase: Phase, gpu: GpuSpec, constants: Calibration) -> dict[str, Amount]:
    """The clocks for which one program occupies each pipeline of its SM."""
    lanes = gpu.warp_size
    tensor = (
        phase.tensor_clocks / constants.tensor_efficiency
        + phase.async_tensor_clocks / constants.async_tensor_efficiency
        + phase.legacy_tensor_clocks / constants.legacy_tensor_efficiency
    )
    issue = phase.instructions * lanes / gpu.issue_lanes_per_clock / constants.issue_efficiency
    fma = (
        phase.float_instructions / gpu.fp32_lanes_per_clock
        + phase.double_instructions / gpu.fp64_lanes_per_clock
    )
    l1 = (
        phase.l1_lines * constants.line_clocks + phase.spill_instructions * 4 * lanes / gpu.l1_bytes_per_clock
    )
    return {
        "tensor": tensor * gpu.clock_mhz / gpu.tensor_clock_mhz,
        "issue": issue,
        "fma": np.where(fma * lanes > issue, fma * lanes, 0.0),  # Otherwise these are the same slots.
        "integer": phase.integer_instructions * lanes / gpu.int_lanes_per_clock / 2,
        "special": phase.special_instructions * lanes / gpu.special_lanes_per_clock,
        "shared": phase.shared_bytes / gpu.shared_bytes_per_clock / constants.shared_efficiency,
        "l1": l1,
        "port": _l2_bytes(phase, gpu, constants) / gpu.l2_bytes_per_clock_per_sm / constants.port_efficiency,
    }


def _l2_bytes(phase: Phase, gpu: GpuSpec, constants: Calibration) -> Amount:
    return (
        phase.l2_read_bytes
        + phase.l2_write_bytes * constants.l2_write_cost
        + phase.l2_lines * constants.l2_line_bytes
        + phase.partial_sectors * constants.partial_write_bytes
        + phase.spill_instructions * 4 * gpu.warp_size * constants.spill_l2_share
    )


def _requested_bytes(demand: Demand) -> Amount:
    return demand.programs * (demand.steady.l2_read_bytes + demand.rest.l2_read_bytes)


def _unshared_bytes(demand: Demand) -> Amount:
    """What would still be read if programs that run together fetched each tile only once."""
    return demand.first_read_bytes + demand.refetch_bytes + demand.reread_bytes


def _absent_share(demand: Demand, gpu: GpuSpec, constants: Calibration) -> Amount:
    """The share of its data that a launch does not find in the cache when it is repeated."""
    cache_bytes = max(gpu.l2_bytes, gpu.last_level_cache_bytes) * constants.l2_lasting_share
    pressure = ((demand.first_read_bytes + demand.written_bytes) / cache_bytes) ** 4
    return pressure / (1 + pressure)


def _dram_bytes(demand: Demand, gpu: GpuSpec, constants: Calibration) -> Amount:
    cache_bytes = max(gpu.l2_bytes, gpu.last_level_cache_bytes)

    def miss_share(distance_bytes: Amount) -> Amount:
        pressure = (distance_bytes / (cache_bytes * constants.l2_usable_share)) ** 3
        return pressure / (1 + pressure)

    return (
        demand.first_read_bytes
        + demand.written_bytes * constants.dram_write_cost
        + demand.refetch_bytes * miss_share(demand.wave_bytes)
        + demand.reread_bytes * miss_share(demand.reread_distance_bytes)
        + demand.scattered_read_bytes * constants.scattered_read_cost
        + demand.scattered_write_bytes * constants.scattered_write_cost
    )


def _shared_clocks(
    demand: Demand, dram_bytes: Amount, gpu: GpuSpec, constants: Calibration
) -> dict[str, Amount]:
    """The clocks for which the whole launch occupies what all SMs share."""
    phases = (demand.steady, demand.rest)
    clocks_per_byte_at_1_gb_s = gpu.clock_mhz / 1000
    l2_bytes = demand.programs * sum(_l2_bytes(phase, gpu, constants) for phase in phases)
    l2_bytes = l2_bytes - constants.merged_read_share * np.maximum(
        0.0, _requested_bytes(demand) - _unshared_bytes(demand)
    )
    sectors = sum(
        each.atomic_sectors + each.atomic_instructions * constants.atomic_request_sectors for each in phases
    )
    atomics = demand.programs * sectors / gpu.atomic_sectors_per_clock / constants.atomic_efficiency
    return {
        "dram": dram_bytes * clocks_per_byte_at_1_gb_s / (gpu.dram_bandwidth_gb_s * gpu.dram_efficiency),
        "l2": l2_bytes * clocks_per_byte_at_1_gb_s / (gpu.l2_bandwidth_gb_s * constants.l2_efficiency),
        "atomics": np.maximum(atomics, demand.contended_atomics * constants.contended_atomic_clocks),
    }


def _chain_clocks(
    demand: Demand,
    steady: dict[str, Amount],
    rest: dict[str, Amount],
    absent: Amount,
    gpu: GpuSpec,
    constants: Calibration,
) -> Amount:
    """How long one program takes with its SM to itself."""
    first_share = np.minimum(1.0, demand.first_read_bytes / np.maximum(_requested_bytes(demand), 1.0))
    from_dram = absent * (first_share + (1 - first_share) * constants.shared_miss_share)
    latency = gpu.l2_latency_clocks + from_dram * (gpu.dram_latency_clocks - gpu.l2_latency_clocks)

    def waiting(phase: Phase) -> Amount:
        trips = smooth_maximum(2, phase.round_trips, phase.waiting_loads / constants.loads_in_flight)
        trips = trips + phase.further_load_sites * constants.serial_load_share
        return (
            trips * latency * constants.memory_latency_scale
            + phase.cached_round_trips * gpu.l1_latency_clocks
        )

    def transfer(pipes: dict[str, Amount]) -> Amount:
        return constants.transfer_scale * np.maximum(pipes["port"], pipes["l1"])

    computing, hidden = _compute_clocks(demand.steady, steady, demand.warps, gpu, constants)
    computing = computing + waiting(demand.steady)
    fetch = demand.steady.prefetches * latency * constants.pipelined_latency_scale + transfer(steady)
    exposed = (fetch + constants.late_prefetch_share * (computing - hidden)) / demand.prefetch_distance
    looping = smooth_maximum(constants.prefetch_sharpness, computing, exposed)
    return (
        looping
        + _compute_clocks(demand.rest, rest, demand.warps, gpu, constants)[0]
        + (waiting(demand.rest) + transfer(rest))
    )


def _compute_clocks(
    phase: Phase, pipes: dict[str, Amount], warps: Amount, gpu: GpuSpec, constants: Calibration
) -> tuple[Amount, Amount]:
    """Return a lone program's clocks without its waits for memory, and the part in the background."""
    idle_schedulers = np.maximum(1.0, gpu.schedulers_per_sm / warps)
    one_warp = (
        phase.instructions * constants.clocks_per_instruction
        + phase.memory_instructions * constants.memory_instruction_clocks
        + phase.spill_instructions * constants.spill_clocks
    ) / warps
    lanes = [pipes[name] * idle_schedulers for name in ("issue", "fma", "special")]
    scalar = (
        smooth_maximum(constants.pipe_sharpness, one_warp, *lanes)
        + phase.barriers * (constants.barrier_clocks + constants.barrier_clocks_per_warp * warps)
        + phase.shuffle_steps * constants.shuffle_clocks
        + phase.dots * constants.dot_clocks
    )
    matrix = np.maximum(pipes["tensor"] * idle_schedulers, pipes["shared"])
    background = matrix * phase.background_share
    return scalar + matrix - constants.async_overlap * np.minimum(scalar, background), background
