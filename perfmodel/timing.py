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
_SPILL_BYTES_PER_LANE = 4
_DISPATCH_SHARPNESS = 12


@dataclass(frozen=True)
class Timing:
    time_us: Amount
    limits_us: dict[str, Amount]
    """The time that each pipeline, the latency chain and the launch would take alone."""
    chain_shares: dict[str, Amount]
    """What a lone program spends its time on. The parts overlap, and may add up to more than one."""


def stack(records: Sequence[Any]) -> Any:
    """Turn a sequence of demands into one demand of arrays."""
    if isinstance(records[0], Demand | Phase):
        names = [field.name for field in fields(records[0])]
        return type(records[0])(**{name: stack([getattr(row, name) for row in records]) for name in names})
    return np.array(records, dtype=float)


def smooth_maximum(sharpness: Amount, *amounts: Amount) -> Amount:
    return sum(amount**sharpness for amount in amounts) ** (1 / sharpness)


def time_demand(
    demand: Demand, gpu: GpuSpec, constants: Calibration, method: str = "cold", operand_sets: float = 1
) -> Timing:
    """Time a demand. Under `warm` and `graph`, launches rotate through `operand_sets`, which may fit L2."""
    return _Launch(demand, gpu, constants, method, operand_sets).timing()


def programs_on_sm(demand: Demand, gpu: GpuSpec) -> Amount:
    """How many programs run at once on the busiest SM."""
    return np.minimum(demand.resident_programs, np.ceil(demand.programs / gpu.sm_count))


def _overflow(pressure: Amount, sharpness: float) -> Amount:
    """The share of accesses that miss a cache, given their footprint relative to what it can hold."""
    return pressure**sharpness / (1 + pressure**sharpness)


class _Launch:
    def __init__(
        self, demand: Demand, gpu: GpuSpec, constants: Calibration, method: str, sets: float
    ) -> None:
        self.demand, self.gpu, self.constants, self.cold = demand, gpu, constants, method == "cold"
        self.floor_us = getattr(constants, f"{method}_floor_us")
        self.phases = (demand.steady, demand.rest)
        self.cache_bytes = max(gpu.l2_bytes, gpu.last_level_cache_bytes)
        footprint_bytes = sets * demand.first_read_bytes + demand.written_bytes
        repeated = _overflow(footprint_bytes / (self.cache_bytes * constants.l2_lasting_share), 4)
        self.absent_share = 1.0 if self.cold else repeated
        l1_miss_share = _overflow(demand.spill_bytes_per_sm / (demand.l1_bytes * constants.spill_l1_share), 2)
        self.spill_miss_share = constants.spill_l2_share + (1 - constants.spill_l2_share) * l1_miss_share
        self.requested_bytes = demand.programs * sum(phase.l2_read_bytes for phase in self.phases)

    def timing(self) -> Timing:
        demand, gpu, constants = self.demand, self.gpu, self.constants
        steady, rest = map(self._pipe_clocks, self.phases)
        pipes = {name: steady[name] + rest[name] for name in steady}
        shared = self._shared_clocks()
        chain, chain_parts = self._chain_clocks(steady, rest)
        queued = smooth_maximum(constants.queued_sharpness, *(pipes[name] for name in _QUEUED))
        unqueued = [pipes[name] for name in pipes if name not in _QUEUED]
        on_sm = smooth_maximum(
            constants.sm_sharpness, queued, smooth_maximum(constants.pipe_sharpness, *unqueued)
        )
        on_memory = smooth_maximum(constants.memory_sharpness, *shared.values()) / demand.programs
        dispatch = (demand.programs + demand.idle_programs) * constants.dispatch_clocks
        clocks = self._schedule(chain, on_sm, on_memory)
        clocks += demand.idle_programs / gpu.sm_count * constants.idle_program_clocks
        clocks = smooth_maximum(_DISPATCH_SHARPNESS, clocks, dispatch)
        clocks = clocks + self.cold * constants.code_fetch_clocks * demand.code_instructions

        on_busiest = np.ceil(demand.programs / gpu.sm_count)
        limits = {name: amount * on_busiest for name, amount in pipes.items()}
        limits["l2"] = np.maximum(limits.pop("port"), shared.pop("l2"))
        latency = chain * np.ceil(on_busiest / demand.resident_programs)
        limits |= shared | {"dispatch": dispatch, "latency": latency}
        limits_us = {name: amount / gpu.clock_mhz for name, amount in limits.items()}
        limits_us["launch"] = self.floor_us + 0 * clocks
        shares = {name: amount / chain for name, amount in chain_parts.items()}
        return Timing(limits_us["launch"] + clocks / gpu.clock_mhz, limits_us, shares)

    def _schedule(self, chain: Amount, on_sm: Amount, on_memory: Amount) -> Amount:
        """The clocks for all waves. Programs start in lockstep, and drift apart into a steady flow."""
        demand, gpu, constants = self.demand, self.gpu, self.constants
        slots = demand.resident_programs * gpu.sm_count
        full_waves, left_over = np.divmod(demand.programs, slots)
        drift = full_waves / (full_waves + constants.lockstep_waves)
        sharpness = constants.first_wave_sharpness * (1 - drift) + constants.steady_sharpness * drift

        def wave(programs: Amount, longest: Amount = 1.0) -> Amount:
            on_busiest = np.ceil(programs / gpu.sm_count) - 1 + longest
            # The chain already holds the program's own use of the pipelines.
            others = (on_busiest - constants.own_pipe_share * longest) * on_sm
            local = np.maximum(smooth_maximum(sharpness, longest * chain, others), on_busiest * on_sm)
            return smooth_maximum(sharpness * constants.memory_overlap, local, programs * on_memory)

        lockstep = full_waves * wave(slots) + (left_over > 0) * wave(np.maximum(left_over, 1))
        fluid = demand.programs / slots * wave(slots) + constants.drain_share * wave(1)
        clocks = lockstep * (1 - drift) + fluid * drift
        tail = constants.uneven_tail_share * (demand.longest_program - 1) * wave(1)
        clocks = clocks + tail * np.minimum(1.0, demand.programs / slots)
        return np.maximum(clocks, wave(1, demand.longest_program))

    def _pipe_clocks(self, phase: Phase) -> dict[str, Amount]:
        """The clocks for which one program occupies each pipeline of its SM."""
        gpu, constants, lanes = self.gpu, self.constants, self.gpu.warp_size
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
            phase.l1_lines * constants.line_clocks
            + phase.l1_requests * constants.request_clocks
            + self._spill_bytes(phase) / gpu.l1_bytes_per_clock
        )
        shared_bytes = phase.shared_bytes + phase.conflicted_bytes * constants.conflict_share
        return {
            "tensor": tensor * gpu.clock_mhz / gpu.tensor_clock_mhz,
            "issue": issue,
            "fma": np.where(fma * lanes > issue, fma * lanes, 0.0),  # Otherwise these are the same slots.
            "integer": phase.integer_instructions * lanes / gpu.int_lanes_per_clock * constants.integer_share,
            "special": phase.special_instructions * lanes / gpu.special_lanes_per_clock,
            "shared": shared_bytes / gpu.shared_bytes_per_clock / constants.shared_efficiency,
            "l1": l1,
            "port": self._l2_bytes(phase) / gpu.l2_bytes_per_clock_per_sm / constants.port_efficiency,
        }

    def _spill_bytes(self, phase: Phase) -> Amount:
        return phase.spill_instructions * _SPILL_BYTES_PER_LANE * self.gpu.warp_size

    def _l2_bytes(self, phase: Phase) -> Amount:
        constants = self.constants
        return (
            phase.l2_read_bytes
            + phase.l2_write_bytes * constants.l2_write_cost
            + phase.l2_lines * constants.l2_line_bytes
            + phase.straddled_sectors * constants.straddled_sector_bytes
            + phase.partial_sectors * constants.partial_write_bytes
            + self._spill_bytes(phase) * self.spill_miss_share * constants.spill_traffic_scale
        )

    def _dram_bytes(self) -> Amount:
        demand, gpu, constants = self.demand, self.gpu, self.constants

        def miss_share(distance_bytes: Amount) -> Amount:
            return _overflow(distance_bytes / (self.cache_bytes * constants.l2_usable_share), 3)

        data_bytes = (
            demand.first_read_bytes
            + demand.written_bytes
            + np.minimum(demand.unfilled_bytes * constants.unfilled_cost, demand.written_bytes)
            + demand.refetch_bytes * miss_share(demand.wave_bytes)
            + demand.reread_bytes * miss_share(demand.reread_distance_bytes)
            + demand.scattered_read_bytes * constants.scattered_read_cost
            + demand.scattered_write_bytes * constants.scattered_write_cost
        )
        # The spec's efficiency is that of a copy. Turning the bus round is what costs, except on AMD, where
        # the fabric holds reads to the same rate.
        written_share = np.minimum(1.0, demand.written_bytes / np.maximum(data_bytes, 1.0))
        one_way = (1 - 4 * written_share * (1 - written_share)) * (gpu.vendor != "amd")
        data_bytes *= 1 - one_way * constants.one_way_saving * (1 - gpu.dram_efficiency)
        evicted_bytes = np.minimum(demand.first_read_bytes, gpu.l2_bytes) * constants.dirty_eviction_share
        spill_bytes = demand.programs * sum(map(self._spill_bytes, self.phases))
        stacks_bytes = demand.spill_bytes_per_sm * np.minimum(demand.programs, gpu.sm_count)
        spill_bytes *= miss_share(stacks_bytes) * constants.spill_dram_share
        return self.absent_share * data_bytes + self.cold * evicted_bytes + spill_bytes

    def _last_level_bytes(self) -> Amount:
        """The bytes that miss L2. Its partitions share nothing, so several fetch the same tile."""
        demand, gpu = self.demand, self.gpu
        usable_bytes = gpu.l2_bytes * self.constants.l2_usable_share
        read_bytes = (
            demand.first_read_bytes
            + demand.refetch_bytes * _overflow(demand.wave_bytes / usable_bytes, 3)
            + demand.reread_bytes * _overflow(demand.reread_distance_bytes / usable_bytes, 3)
        )
        sharers = np.maximum(1.0, self.requested_bytes / np.maximum(read_bytes, 1.0))
        # Programs are dealt out in turn, so each partition holds a thinner sample of the same tiles.
        return read_bytes * np.minimum(sharers, gpu.l2_partitions**0.5) + demand.written_bytes

    def _shared_clocks(self) -> dict[str, Amount]:
        """The clocks for which the whole launch occupies DRAM, L2 and the atomic units."""
        demand, gpu, constants = self.demand, self.gpu, self.constants
        clocks_per_byte_at_1_gb_s = gpu.clock_mhz / 1000
        # What would still be read if programs that run together fetched each tile only once.
        unshared_bytes = demand.first_read_bytes + demand.refetch_bytes + demand.reread_bytes
        l2_bytes = demand.programs * sum(map(self._l2_bytes, self.phases))
        l2_bytes -= constants.merged_read_share * np.maximum(0.0, self.requested_bytes - unshared_bytes)
        sectors = sum(
            phase.atomic_sectors + phase.atomic_instructions * constants.atomic_request_sectors
            for phase in self.phases
        )
        atomics = demand.programs * sectors / gpu.atomic_sectors_per_clock / constants.atomic_efficiency
        dram_gb_s = gpu.dram_bandwidth_gb_s * gpu.dram_efficiency
        cache_ns = l2_bytes / (gpu.l2_bandwidth_gb_s * constants.l2_efficiency)
        if gpu.last_level_cache_bytes:
            cache_ns = np.maximum(cache_ns, self._last_level_bytes() / gpu.last_level_bandwidth_gb_s)
        return {
            "dram": self._dram_bytes() * clocks_per_byte_at_1_gb_s / dram_gb_s,
            "l2": cache_ns * clocks_per_byte_at_1_gb_s,
            "atomics": np.maximum(atomics, demand.contended_atomics * constants.contended_atomic_clocks),
        }

    def _chain_clocks(
        self, steady: dict[str, Amount], rest: dict[str, Amount]
    ) -> tuple[Amount, dict[str, Amount]]:
        """How long one program takes with its SM to itself, and the parts of that."""
        demand, gpu, constants = self.demand, self.gpu, self.constants
        first_share = np.minimum(1.0, demand.first_read_bytes / np.maximum(self.requested_bytes, 1.0))
        from_dram = self.absent_share * (first_share + (1 - first_share) * constants.shared_miss_share)
        latency = gpu.l2_latency_clocks + from_dram * (gpu.dram_latency_clocks - gpu.l2_latency_clocks)

        def waiting(phase: Phase) -> Amount:
            return (
                phase.round_trips * latency * constants.memory_latency_scale
                + phase.awaited_atomics * latency * constants.atomic_latency_scale
                + phase.cached_round_trips * gpu.l1_latency_clocks * constants.cached_latency_scale
            )

        def transfer(pipes: dict[str, Amount]) -> Amount:
            return constants.transfer_scale * np.maximum(pipes["port"], pipes["l1"])

        computing, hidden = self._compute_clocks(demand.steady, steady)
        finishing, _ = self._compute_clocks(demand.rest, rest)
        busy = computing + waiting(demand.steady)
        fetch = demand.steady.prefetches * latency * constants.pipelined_latency_scale + transfer(steady)
        exposed = (fetch + constants.late_prefetch_share * (busy - hidden)) / demand.prefetch_distance
        looping = smooth_maximum(constants.prefetch_sharpness, busy, exposed)
        parts = {
            "steady_compute": computing,
            "other_compute": finishing,
            "background": hidden,
            "prefetch": exposed,
            "waiting": sum(map(waiting, self.phases)),
            "transfer": transfer(rest),
        }
        starting = constants.start_clocks + constants.start_clocks_per_warp * demand.warps
        return starting + looping + finishing + waiting(demand.rest) + transfer(rest), parts

    def _compute_clocks(self, phase: Phase, pipes: dict[str, Amount]) -> tuple[Amount, Amount]:
        """Return a lone program's clocks without its waits for memory, and the part in the background."""
        constants, warps = self.constants, self.demand.warps
        idle_schedulers = np.maximum(1.0, self.gpu.schedulers_per_sm / warps)
        spill_clocks = constants.spill_clocks + constants.missed_spill_clocks * self.spill_miss_share
        slow_instruction_clocks = (
            phase.memory_instructions * constants.memory_instruction_clocks
            + phase.special_instructions * constants.special_instruction_clocks
            + phase.spill_instructions * spill_clocks
        )
        one_warp = phase.stall_clocks * constants.stall_scale + slow_instruction_clocks / warps
        lanes = [pipes[name] * idle_schedulers for name in ("issue", "fma", "special")]
        scalar = (
            smooth_maximum(constants.chain_sharpness, one_warp, *lanes)
            + phase.barriers * (constants.barrier_clocks + constants.barrier_clocks_per_warp * warps)
            + phase.shuffle_steps * constants.shuffle_clocks
            + phase.dots * constants.dot_clocks
            + phase.tensor_waits * constants.tensor_wait_clocks
        )
        matrix = np.maximum(pipes["tensor"] * idle_schedulers, pipes["shared"])
        background = matrix * phase.background_share
        return scalar + matrix - constants.async_overlap * np.minimum(scalar, background), background
