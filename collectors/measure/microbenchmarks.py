"""Measures a GPU's latencies and sustained rates, for `tuner calibrate`. `probes.py` has the kernels.

A probe repeats one operation for some rounds. It is timed at two lengths and the difference is taken, so that
the cost of the launch drops out. Latencies come from pointer chasing, in which each load needs the last.
"""

from collections.abc import Callable

import torch

from collectors.measure import probes, timing
from collectors.measure.probes import CHAIN
from hardware_specs import GpuSpec

MEBIBYTE = 2**20
WORD_BYTES = 4
SECTOR_BYTES = 32
LINK_STRIDE = 64
"""Words from one link of a chain to the next, so that no two share a cache line."""
L1_CHAIN_BYTES = 8192
DRAM_CHAIN_BYTES = 512 * MEBIBYTE
STREAM_BYTES = 1024 * MEBIBYTE
PAST_L1 = ".cg"
"""The cache modifier of a load that goes straight to L2."""

Probe = Callable[[int], object]
"""Launches a kernel for so many rounds."""


def measure_all(gpu: GpuSpec) -> dict[str, float]:
    """Return the figures under the names that a spec file has for them. `gpu` sizes the probes."""
    scratch = torch.rand(gpu.warp_size, device="cuda") + 1

    def multiply(rounds: int) -> None:
        probes.arithmetic[(1,)](scratch, rounds, gpu.warp_size, num_warps=1)

    light_load = timing.measure(lambda: multiply(2000), lambda: None, "warm", timing.THOROUGH, rough_us=300.0)
    clock_mhz = (light_load.conditions and light_load.conditions.clock_mhz) or gpu.clock_mhz
    return {
        "clock_mhz": clock_mhz,
        "alu_latency_clocks": _round_us(multiply, 1000) * clock_mhz / CHAIN,
        **_latencies_clocks(gpu, clock_mhz),
        **_memory_rates(gpu, clock_mhz),
    }


def _time_us(probe: Probe, rounds: int) -> float:
    probe(rounds)
    time_us = timing.measure(
        lambda: probe(rounds), lambda: None, "warm", timing.THOROUGH, rough_us=500.0
    ).time_us
    assert time_us
    return time_us


def _round_us(probe: Probe, rounds: int) -> float:
    """Return the time of one round, from launches of `rounds` and of three times as many."""
    return (_time_us(probe, 3 * rounds) - _time_us(probe, rounds)) / (2 * rounds)


def _l2_resident_bytes(gpu: GpuSpec) -> int:
    """Return a size that stays in L2: a quarter of one partition."""
    return gpu.l2_bytes // gpu.l2_partitions // 4


def _latencies_clocks(gpu: GpuSpec, clock_mhz: float) -> dict[str, float]:
    latencies_us = {
        "l1_latency_clocks": _load_latency_us(L1_CHAIN_BYTES, "", is_cached=True),
        "l2_latency_clocks": _load_latency_us(_l2_resident_bytes(gpu), PAST_L1, is_cached=True),
        "dram_latency_clocks": _load_latency_us(DRAM_CHAIN_BYTES, PAST_L1, is_cached=False),
    }
    if gpu.vendor == "nvidia":  # The probe is written in PTX.
        place = torch.zeros(1, dtype=torch.int32, device="cuda")
        round_us = _round_us(lambda rounds: probes.chase_shared[(1,)](place, rounds, num_warps=1), 160)
        latencies_us["shared_latency_clocks"] = round_us / CHAIN
    return {name: time_us * clock_mhz for name, time_us in latencies_us.items()}


def _load_latency_us(size_bytes: int, cache_modifier: str, is_cached: bool) -> float:
    """Follow a chain that visits a buffer's lines in random order, and return the time of one step."""
    words = size_bytes // WORD_BYTES
    order = torch.randperm(words // LINK_STRIDE, device="cuda") * LINK_STRIDE
    links = torch.zeros(words, dtype=torch.int32, device="cuda")
    links[order] = order.roll(1).int()
    place = torch.zeros(1, dtype=torch.int32, device="cuda")

    def chase(rounds: int) -> None:
        probes.chase_memory[(1,)](links, place, rounds, cache_modifier, num_warps=1)

    if is_cached:
        chase(2 + len(order) // CHAIN)  # Once round the whole chain.
    else:
        timing.flush_l2()
    return _round_us(chase, 8) / CHAIN


def _memory_rates(gpu: GpuSpec, clock_mhz: float) -> dict[str, float]:
    source, out = torch.rand(2, STREAM_BYTES // WORD_BYTES, device="cuda")
    programs = 4 * gpu.sm_count
    resident_words = _l2_resident_bytes(gpu) // WORD_BYTES
    copy_block = 2048
    read_block = 4096
    wide_block = 4 * read_block
    atomic_block = 1024
    resident_blocks = resident_words // read_block

    def copy(blocks: int) -> None:
        probes.copy[(blocks,)](source, out, copy_block)

    def read_on_all_sms(rounds: int) -> None:
        probes.reread[(programs,)](source, out, resident_blocks, rounds, read_block, num_warps=8)

    def read_on_one_sm(rounds: int) -> None:
        probes.reread[(1,)](source, out, 64, rounds, wide_block, num_warps=16)

    def add_atomically(rounds: int) -> None:
        blocks = resident_blocks * read_block // atomic_block
        probes.accumulate[(programs,)](out, blocks, rounds, atomic_block)

    copy_gb_s = 2 * copy_block * WORD_BYTES / _round_us(copy, len(source) // copy_block // 3) / 1e3
    atomic_sectors = programs * atomic_block * WORD_BYTES / SECTOR_BYTES
    return {
        "dram_efficiency": copy_gb_s / gpu.dram_bandwidth_gb_s,
        "l2_bandwidth_gb_s": programs * read_block * WORD_BYTES / _round_us(read_on_all_sms, 64) / 1e3,
        "l2_bytes_per_clock_per_sm": wide_block * WORD_BYTES / _round_us(read_on_one_sm, 256) / clock_mhz,
        "atomic_sectors_per_clock": atomic_sectors / _round_us(add_atomically, 64) / clock_mhz,
    }
