"""Measures a GPU's latencies and sustained rates.

A probe is timed at two lengths, and the difference taken, so that the cost of the launch drops out.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from collectors.measure import probes, timing
from collectors.measure.probes import CHAIN
from hardware_specs import GpuSpec

MEBIBYTE = 2**20
LINK_STRIDE = 64
"""Integers from one link of a chain to the next, so that no two share a line."""

Figures = Iterator[tuple[str, float]]


def measure_all(gpu: GpuSpec) -> dict[str, float]:
    """Named as the fields of a spec file."""
    scratch = torch.rand(gpu.warp_size, device="cuda") + 1

    def spin(rounds: int) -> None:
        probes.arithmetic[(1,)](scratch, rounds, gpu.warp_size, num_warps=1)

    idling = timing.measure(lambda: spin(2000), lambda: None, "warm", timing.THOROUGH, 300.0)
    clock_mhz = (idling.conditions and idling.conditions.clock_mhz) or gpu.clock_mhz
    return {
        "clock_mhz": clock_mhz,
        "alu_latency_clocks": _round_us(spin, 1000) * clock_mhz / CHAIN,
        **{name: time_us * clock_mhz for name, time_us in _latencies_us(gpu)},
        **dict(_memory_rates(gpu, clock_mhz)),
    }


def _time_us(launch: Callable[[], Any]) -> float:
    launch()
    time_us = timing.measure(launch, lambda: None, "warm", timing.THOROUGH, 500.0).time_us
    assert time_us
    return time_us


def _round_us(launch: Callable[[int], Any], rounds: int) -> float:
    return (_time_us(lambda: launch(3 * rounds)) - _time_us(lambda: launch(rounds))) / (2 * rounds)


def _latencies_us(gpu: GpuSpec) -> Figures:
    def chase(size_bytes: int, cache: str, warm: bool) -> float:
        order = torch.randperm(size_bytes // 4 // LINK_STRIDE, device="cuda") * LINK_STRIDE
        links = torch.zeros(size_bytes // 4, dtype=torch.int32, device="cuda")
        links[order] = order.roll(1).int()
        place = torch.zeros(1, dtype=torch.int32, device="cuda")

        def launch(rounds: int) -> None:
            probes.chase_memory[(1,)](links, place, rounds, cache, num_warps=1)

        launch(2 + len(order) // CHAIN) if warm else timing.flush_l2()
        return _round_us(launch, 8) / CHAIN

    yield "l1_latency_clocks", chase(8192, "", warm=True)
    yield "l2_latency_clocks", chase(gpu.l2_bytes // gpu.l2_partitions // 4, ".cg", warm=True)
    yield "dram_latency_clocks", chase(512 * MEBIBYTE, ".cg", warm=False)
    if gpu.vendor == "nvidia":
        place = torch.zeros(1, dtype=torch.int32, device="cuda")
        round_us = _round_us(lambda rounds: probes.chase_shared[(1,)](place, rounds, num_warps=1), 160)
        yield "shared_latency_clocks", round_us / CHAIN


def _memory_rates(gpu: GpuSpec, clock_mhz: float) -> Figures:
    source, out = torch.rand(2, 1024 * MEBIBYTE // 4, device="cuda")

    block_us = _round_us(lambda blocks: probes.copy[(blocks,)](source, out, 2048), len(source) // 2048 // 3)
    yield "dram_efficiency", 2 * 2048 * 4 / block_us / 1e3 / gpu.dram_bandwidth_gb_s

    block, programs = 4096, 4 * gpu.sm_count
    blocks = gpu.l2_bytes // gpu.l2_partitions // 4 // (4 * block)
    round_us = _round_us(lambda n: probes.reread[(programs,)](source, out, blocks, n, block, num_warps=8), 64)
    yield "l2_bandwidth_gb_s", programs * block * 4 / round_us / 1e3
    round_us = _round_us(lambda n: probes.reread[(1,)](source, out, 64, n, 4 * block, num_warps=16), 256)
    yield "l2_bytes_per_clock_per_sm", 4 * block * 4 / round_us / clock_mhz
    round_us = _round_us(lambda n: probes.accumulate[(programs,)](out, 4 * blocks, n, 1024), 64)
    yield "atomic_sectors_per_clock", programs * 1024 * 4 / 32 / round_us / clock_mhz
