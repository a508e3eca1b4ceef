"""Measures a GPU's latencies and sustained rates.

A probe is timed at two lengths, and the difference taken, so that the cost of the launch drops out.
"""

from collections.abc import Callable, Iterator
from typing import Any

import torch

from collectors.child import probes, stopwatch
from collectors.child.probes import CHAIN
from hardware_specs import GpuSpec

MEBIBYTE = 2**20
LINK_STRIDE = 64
"""Integers from one link of a chain to the next, so that no two share a line."""

Figures = Iterator[tuple[str, float]]


def measure_all(gpu: GpuSpec) -> dict[str, float]:
    """Named as the fields of a spec file, where there is one."""
    scratch = torch.rand(64 * MEBIBYTE // 4, device="cuda") + 1

    def spin(rounds: int) -> None:
        probes.arithmetic[(1,)](scratch, rounds, gpu.warp_size, False, num_warps=1)

    idling = stopwatch.measure(lambda: spin(2000), lambda: None, "warm", stopwatch.THOROUGH, 300.0)
    clock_mhz = (idling.conditions and idling.conditions.clock_mhz) or gpu.clock_mhz
    return {
        "clock_mhz": clock_mhz,
        "alu_latency_clocks": _round_us(spin, 1000) * clock_mhz / CHAIN,
        **{name: time_us * clock_mhz for name, time_us in _latencies_us(gpu)},
        **dict(_memory_rates(gpu, clock_mhz)),
        **dict(_compute_rates(gpu, scratch, clock_mhz)),
        "cold_floor_us": _time_us(lambda: probes.nothing[(1,)](scratch), "cold", 5.0),
        "graph_floor_us": _time_us(lambda: probes.nothing[(1,)](scratch), "graph", 5.0),
    }


def _time_us(launch: Callable[[], Any], method: str = "warm", rough_us: float = 500.0) -> float:
    launch()
    time_us = stopwatch.measure(launch, lambda: None, method, stopwatch.THOROUGH, rough_us).time_us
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

        launch(2 + len(order) // CHAIN) if warm else stopwatch.flush_l2()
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

    def stream_gb_s(read: bool, write: bool) -> float:
        def launch(blocks: int) -> None:
            probes.stream[(blocks,)](source, out, 2048, read, write)

        return (read + write) * 2048 * 4 / _round_us(launch, len(source) // 2048 // 3) / 1e3

    yield "dram_read_gb_s", stream_gb_s(True, False)
    yield "dram_write_gb_s", stream_gb_s(False, True)
    yield "dram_efficiency", stream_gb_s(True, True) / gpu.dram_bandwidth_gb_s

    block, programs = 4096, 4 * gpu.sm_count
    blocks = gpu.l2_bytes // gpu.l2_partitions // 4 // (4 * block)
    round_us = _round_us(lambda n: probes.reread[(programs,)](source, out, blocks, n, block, num_warps=8), 64)
    yield "l2_bandwidth_gb_s", programs * block * 4 / round_us / 1e3
    round_us = _round_us(lambda n: probes.reread[(1,)](source, out, 64, n, 4 * block, num_warps=16), 256)
    yield "l2_bytes_per_clock_per_sm", 4 * block * 4 / round_us / clock_mhz
    round_us = _round_us(lambda n: probes.accumulate[(programs,)](out, 4 * blocks, n, 1024), 64)
    yield "atomic_sectors_per_clock", programs * 1024 * 4 / 32 / round_us / clock_mhz


def _compute_rates(gpu: GpuSpec, scratch: Any, clock_mhz: float) -> Figures:
    def lanes_per_clock(special: bool) -> float:
        def launch(rounds: int) -> None:
            probes.arithmetic[(8 * gpu.sm_count,)](scratch, rounds, 1024, special)

        return 8 * 1024 * CHAIN / _round_us(launch, 32) / clock_mhz

    yield "fp32_lanes_per_clock", lanes_per_clock(False)
    yield "special_lanes_per_clock", lanes_per_clock(True)

    operands, programs = torch.randn(32 * 128 * 64, device="cuda", dtype=torch.float16), 2 * gpu.sm_count

    def multiply(rounds: int) -> None:
        stages = 3 if gpu.max_shared_bytes_per_block > 96 * 1024 else 2
        probes.multiply[(programs,)](operands, scratch, rounds, 128, 64, num_stages=stages)

    yield "fp16_tflops", programs * 2 * 128 * 128 * 64 / _round_us(multiply, 128) / 1e6
