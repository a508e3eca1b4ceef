"""The model's constants that no spec sheet gives, each with the range that physics allows it.

`benchmarks/fit.py` fits them on the corpus and writes `calibration.json`.
The defaults are its starting point.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from msgspec import convert

from hardware_specs import GpuSpec

FORMAT = 1
PATH = Path(__file__).with_name("calibration.json")


def _between(low: float, start: float, high: float) -> Any:
    return field(default=start, metadata={"bounds": (low, high)})


def _weights(**start: float) -> Any:
    return field(default_factory=lambda: start)


@dataclass(frozen=True)
class CompilerWeights:
    """Weights of the linear models that forecast the compiler's output for one kind of GPU."""

    registers: Mapping[str, float] = _weights(base=24, dot_base=24, live=1, accumulators=1)
    needed_registers: Mapping[str, float] = _weights(live=0.5, accumulators=1.2)
    """Predicts the fewest registers that the kernel needs. Any excess over the limit spills."""
    integer_instructions: Mapping[str, float] = _weights(data=1, index=0.5)
    other_instructions: Mapping[str, float] = _weights(scalar=1, entry=10)
    stall_clocks: Mapping[str, float] = _weights(float=2, integer=2, other=2, special=8, tensor=4, load=4)
    load_waits: Mapping[str, float] = _weights(levels=1, unrolled_levels=0.5, loads=0.04)
    spill_instructions: float = 2.0
    """Spill instructions per register over the limit, per loop iteration."""


@dataclass(frozen=True)
class Calibration:
    compilers: Mapping[str, CompilerWeights] = field(
        default_factory=lambda: dict.fromkeys(("mma", "wgmma", "tcgen05", "amd"), CompilerWeights())
    )
    """Keyed by `compiler_kind`."""

    # The launch.
    cold_floor_us: float = _between(3.3, 4.2, 6.0)
    warm_floor_us: float = _between(2.5, 4.2, 6.0)
    graph_floor_us: float = _between(0.6, 1.0, 2.0)
    dispatch_clocks: float = _between(0.5, 1.2, 3)
    """Clocks to dispatch one program. A single unit serves all SMs."""
    start_clocks: float = _between(20, 200, 800)
    start_clocks_per_warp: float = _between(0.5, 8, 40)
    idle_program_clocks: float = _between(30, 200, 800)
    code_fetch_clocks: float = _between(0.01, 1, 10)
    """Clocks per instruction of the binary, which a cold launch fetches from DRAM."""

    # Sustained shares of peak rates.
    async_tensor_efficiency: float = _between(0.7, 0.85, 1.0)
    legacy_tensor_efficiency: float = _between(0.4, 0.62, 0.8)
    """The efficiency of `mma.sync` on a GPU whose peak needs a newer instruction."""
    tensor_efficiency: float = _between(0.85, 0.9, 0.95)
    issue_efficiency: float = _between(0.6, 0.9, 1.0)
    shared_efficiency: float = _between(0.5, 0.9, 1.0)
    conflict_share: float = _between(0.05, 0.7, 1.5)
    port_efficiency: float = _between(0.4, 0.95, 1.0)
    l2_efficiency: float = _between(0.6, 1.0, 1.1)
    integer_share: float = _between(0.3, 0.6, 1.0)
    """The share of integer instructions that cannot run on the float lanes."""
    atomic_efficiency: float = _between(0.2, 0.7, 2.0)

    # Memory.
    line_clocks: float = _between(0.3, 1, 5)
    request_clocks: float = _between(0.1, 1, 5)
    l2_line_bytes: float = _between(1, 10, 128)
    """The overhead of one L2 line request, in bytes beyond its sectors."""
    merged_read_share: float = _between(0.05, 0.5, 0.95)
    """The share of reads common to concurrent SMs that are merged on the way to L2."""
    l2_write_cost: float = _between(1, 1.5, 4)
    partial_write_bytes: float = _between(1, 32, 300)
    straddled_sector_bytes: float = _between(8, 32, 48)
    atomic_request_sectors: float = _between(0.01, 0.5, 4)
    contended_atomic_clocks: float = _between(0.5, 4, 40)
    one_way_saving: float = _between(0.3, 0.55, 0.8)
    """The share of a copy's bandwidth loss that read-only or write-only traffic avoids."""
    unfilled_cost: float = _between(0.5, 2, 8)
    dirty_eviction_share: float = _between(0.01, 0.2, 1)
    """The flush leaves L2 full of dirty lines, which a kernel's first reads must push out."""
    scattered_read_cost: float = _between(0.01, 0.2, 2)
    scattered_write_cost: float = _between(0.01, 0.2, 3)
    l2_usable_share: float = _between(0.2, 0.5, 1)
    l2_lasting_share: float = _between(0.2, 0.6, 1.2)
    """The footprint, relative to L2, at which half of it survives from one launch of a graph to the next."""
    shared_miss_share: float = _between(0.05, 0.5, 1)
    """How often a tile that other programs read too is still on its way from DRAM."""
    spill_l2_share: float = _between(0.01, 0.3, 0.9)
    """The share of spill traffic that reaches L2 even when the spilled registers fit in L1."""
    spill_l1_share: float = _between(0.2, 0.8, 3)
    spill_traffic_scale: float = _between(0.5, 1.2, 3)
    """One spill instruction may move several registers."""
    spill_dram_share: float = _between(0.05, 0.5, 2)

    # One program's chain of dependent steps.
    memory_latency_scale: float = _between(0.7, 1.1, 2.5)
    pipelined_latency_scale: float = _between(0.7, 1.3, 2.5)
    atomic_latency_scale: float = _between(0.1, 1, 4)
    cached_latency_scale: float = _between(0.8, 1.5, 6)
    transfer_scale: float = _between(0.3, 1, 3)
    stall_scale: float = _between(0.6, 1, 2)
    special_instruction_clocks: float = _between(0.3, 4, 30)
    memory_instruction_clocks: float = _between(1, 6, 40)
    spill_clocks: float = _between(1, 8, 60)
    missed_spill_clocks: float = _between(1, 20, 150)
    barrier_clocks: float = _between(10, 40, 150)
    barrier_clocks_per_warp: float = _between(0.1, 2, 15)
    shuffle_clocks: float = _between(10, 25, 60)
    dot_clocks: float = _between(5, 40, 300)
    tensor_wait_clocks: float = _between(5, 40, 300)
    async_overlap: float = _between(0.05, 0.7, 1)
    """The share of other work that hides behind an asynchronous matrix instruction."""
    late_prefetch_share: float = _between(0.01, 0.7, 1)
    """The share of an iteration that passes before it issues its prefetch."""

    # How sharply the busiest of several limits takes over: exponents of p-norms.
    pipe_sharpness: float = _between(1.2, 4, 10)
    sm_sharpness: float = _between(1.2, 4, 10)
    chain_sharpness: float = _between(1.2, 3, 10)
    queued_sharpness: float = _between(2, 8, 16)
    memory_sharpness: float = _between(1.5, 4, 10)
    prefetch_sharpness: float = _between(1.5, 4, 10)
    first_wave_sharpness: float = _between(1.1, 2, 8)
    steady_sharpness: float = _between(1.5, 4, 12)
    memory_overlap: float = _between(0.8, 1, 2.5)
    """Multiplies the two exponents above when an SM's limits are combined with the memory system's."""
    own_pipe_share: float = _between(0.05, 0.7, 1)
    lockstep_waves: float = _between(0.5, 4, 40)
    """The number of waves after which programs no longer run in lockstep."""
    drain_share: float = _between(0.05, 0.5, 1)
    uneven_tail_share: float = _between(0.01, 0.5, 1.5)


def compiler_kind(gpu: GpuSpec) -> str:
    """NVIDIA's generations are told apart by their best matrix instruction, which shapes their code."""
    if gpu.vendor == "amd":
        return "amd"
    return "tcgen05" if gpu.tensor_memory_columns else "wgmma" if gpu.target == "sm_90" else "mma"


@cache
def shipped() -> Calibration:
    return convert(json.loads(PATH.read_text())["constants"], Calibration)


def weigh(weights: Mapping[str, float], terms: Mapping[str, float]) -> float:
    return sum(weights.get(name, 0.0) * amount for name, amount in terms.items())
