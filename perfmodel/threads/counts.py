"""Counts the machine instructions that a block of a CUDA or HIP kernel executes, and its warps' waits.

Two sources are combined. Running the kernel's IR (PTX or LLVM) says how often each of its basic blocks runs.
The machine code says how many instructions they became, but it is only read, and never run. It comes as
regions: the code outside all loops, and each loop without its inner loops. The IR is cut in the same way,
into levels.

An assembler unrolls, peels and splits loops, so regions and levels do not correspond one to one. Each level
takes the region whose mix of instructions is most like its own. The match gives only ratios of machine
instructions to IR instructions, within bounds, so that a poor match cannot lose or double the work.

Instructions are counted by class, here called a unit: `float`, `integer`, `load`, `shared` and so on.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from perfmodel.program import CodeRegion
from perfmodel.threads.code import ACCESSES, BasicBlock, Operand
from perfmodel.threads.flow import CodeLoop

Amounts = dict[str, float]


class _RatioBounds(NamedTuple):
    """The fewest and the most machine instructions that one instruction of the IR may become."""

    fewest: float
    most: float


_RATIO_BOUNDS = {
    "float": _RatioBounds(0.5, 1),  # A product and a sum may be fused.
    "double": _RatioBounds(0.5, 1),
    "special": _RatioBounds(0.5, 2),
    "tensor": _RatioBounds(1, 4),
    "shared": _RatioBounds(0.25, 1),  # Up to four neighbouring accesses may be merged.
    "load": _RatioBounds(1, 1),
    "store": _RatioBounds(1, 1),
    "shuffle": _RatioBounds(1, 1),
    "barrier": _RatioBounds(1, 1),
}
"""The units that do the kernel's real work, and by which a level and a region are matched."""
_AMD_RATIO_BOUNDS = _RATIO_BOUNDS | dict.fromkeys(("float", "load", "store"), _RatioBounds(0.25, 1))
"""AMD's compiler also packs floats, and merges global accesses, after the IR."""
_OVERHEAD_UNITS = ("integer", "other", "spill")
"""The units whose counts in the IR say little. They are taken from the machine code."""

FLOATS_PER_SPECIAL = 8
"""The most float instructions that refine one quotient or root."""
MIN_LIKENESS = 0.25
"""With no region this much like it, a level is counted as the IR has it."""
DEFAULT_STALL_CLOCKS = 3
"""The clocks that a warp takes for each instruction, where the machine code does not say."""
LOADS_IN_FLIGHT = 16
"""The loads that a warp issues for each wait, where the machine code does not say."""
_ANY_UNIT = ""


@dataclass(frozen=True)
class _RegionMatch:
    """A region of machine code, read as one run through a level of the IR."""

    region: CodeRegion
    counts: Amounts
    """The machine instructions of one run, by unit."""
    share: float
    """The share of the region that one run takes. The rest is further iterations, or other peeled loops."""
    likeness: float
    """From 0 to 1: how well the region and the level account for each other's instructions."""


def count_executed(
    blocks: Mapping[str, BasicBlock],
    body: Sequence[str | CodeLoop],
    warp_runs: Mapping[str, float],
    block_runs: Mapping[str, float],
    regions: Sequence[CodeRegion],
) -> tuple[Amounts, Amounts]:
    """Return a block's machine instructions by unit, and the chain of things that one warp waits for in turn.

    `blocks` are the IR's basic blocks by label, and `body` nests them in loops. `warp_runs` says how often
    each ran, summed over the warps, and `block_runs` how often any warp ran it. The chain has the keys
    `barrier`, `shuffle`, `stall_clocks`, `load_waits` and `copy_waits`.
    """
    counts: Amounts = defaultdict(float)
    chain: Amounts = defaultdict(float)
    for level_number, labels in enumerate(_levels(body)):
        units_by_label = {label: _count_units(blocks[label]) for label in labels}
        ir_counts = sum(units_by_label.values(), Counter())
        warp_rates = _mean_runs(units_by_label, warp_runs)
        block_rates = _mean_runs(units_by_label, block_runs)

        is_outside_loops = level_number == 0
        match = _best_match(ir_counts, regions[:1] if is_outside_loops else regions)
        machine_counts: Mapping[str, float] = match.counts if match else ir_counts
        for unit, count in machine_counts.items():
            counts[unit] += count * warp_rates.get(unit, warp_rates[_ANY_UNIT])

        for unit in ("barrier", "shuffle"):
            chain[unit] += ir_counts[unit] * block_rates.get(unit, 0.0)
        chain["stall_clocks"] += _stall_clocks(match, machine_counts) * block_rates[_ANY_UNIT]
        if match and match.region.load_waits and ir_counts["load"]:
            waits_per_load = match.region.load_waits / match.region.counts["load"]
            chain["load_waits"] += waits_per_load * machine_counts["load"] * block_rates["load"]
        else:
            chain["load_waits"] += sum(
                _load_waits(blocks[label]) * block_runs.get(label, 0) for label in labels
            )

    chain["load_waits"] = max(chain["load_waits"], min(1.0, counts["load"]))  # Any load is waited for once.
    chain["copy_waits"] = _copy_waits(blocks, block_runs)
    return dict(counts), dict(chain)


def _levels(body: Sequence[str | CodeLoop]) -> Iterator[list[str]]:
    """Yield the labels outside all loops, and then those of each loop without its inner loops."""
    yield [part for part in body if isinstance(part, str)]
    for part in body:
        if isinstance(part, CodeLoop):
            yield from _levels(part.body)


def _count_units(block: BasicBlock) -> Counter[str]:
    return Counter(instruction.unit for instruction in block.instructions if instruction.unit)


def _mean_runs(units_by_label: Mapping[str, Counter[str]], runs: Mapping[str, float]) -> Amounts:
    """Return how often the average instruction of each unit runs. The key `_ANY_UNIT` is for all of them."""
    written: Counter[str] = Counter()
    executed: Amounts = defaultdict(float)
    for label, units in units_by_label.items():
        for unit, count in [*units.items(), (_ANY_UNIT, units.total())]:
            written[unit] += count
            executed[unit] += count * runs.get(label, 0.0)

    mean_runs = {unit: executed[unit] / count for unit, count in written.items() if count}
    mean_runs.setdefault(_ANY_UNIT, 0.0)
    return mean_runs


def _best_match(ir_counts: Counter[str], regions: Sequence[CodeRegion]) -> _RegionMatch | None:
    """Return the region that is most like a level of the IR, or None if none is enough like it.

    Among regions that are about as alike, a loop is preferred to straight code. Then the most unrolled is
    preferred, since it runs most of the iterations.
    """

    def preference(match: _RegionMatch) -> tuple[float, bool, float]:
        return round(match.likeness, 1), match.region.depth > 0, -match.share

    matches = [_match_region(ir_counts, region) for region in regions]
    return max((match for match in matches if match.likeness >= MIN_LIKENESS), key=preference, default=None)


def _match_region(ir_counts: Counter[str], region: CodeRegion) -> _RegionMatch:
    """Read a region as some unrolled runs through a level of the IR, and judge how well that fits."""
    machine_counts = Counter(region.counts)
    is_amd = region.stall_clocks is None  # Only NVIDIA's machine code states its stalls.
    bounds = _AMD_RATIO_BOUNDS if is_amd else _RATIO_BOUNDS
    ir_units = [unit for unit in bounds if ir_counts[unit]]
    unroll_factor = _unroll_factor(ir_counts, machine_counts, ir_units)

    # The machine instructions of one run that the IR can account for.
    most = {unit: ir_counts[unit] * bounds[unit].most for unit in bounds}
    most["double" if ir_counts["double"] else "float"] += FLOATS_PER_SPECIAL * ir_counts["special"]
    explained = {unit: min(machine_counts[unit] / unroll_factor, most[unit]) for unit in bounds}

    # Two shares say how good the match is. The ones in them keep empty code from dividing by zero.
    machine_work = sum(machine_counts[unit] for unit in bounds)
    machine_share_explained = (1 + unroll_factor * sum(explained.values())) / (1 + machine_work)
    ir_work_found = 0.0
    for unit in ir_units:
        share_found = min(1, explained[unit] / ir_counts[unit])
        # The exponent forgives a shortfall in a unit whose instructions may have been merged.
        ir_work_found += share_found ** bounds[unit].fewest * ir_counts[unit]
    ir_share_found = (1 + ir_work_found) / (1 + sum(ir_counts[unit] for unit in ir_units))

    counts: Amounts = {}
    for unit in bounds:
        if explained[unit]:
            counts[unit] = max(explained[unit], ir_counts[unit] * bounds[unit].fewest)
        else:
            counts[unit] = ir_counts[unit]
    for unit in _OVERHEAD_UNITS:
        counts[unit] = machine_counts[unit] * machine_share_explained / unroll_factor
    return _RegionMatch(
        region=region,
        counts=counts,
        share=machine_share_explained / unroll_factor,
        likeness=machine_share_explained * ir_share_found**2,
    )


def _unroll_factor(ir_counts: Counter[str], machine_counts: Counter[str], ir_units: Sequence[str]) -> int:
    """Estimate how many runs through a level a region holds, from units that translate one to one."""
    ratios = [
        machine_counts[unit] / ir_counts[unit]
        for unit in ir_units
        if machine_counts[unit] and unit not in ("shared", "tensor")
    ]
    integer_ratio = machine_counts["integer"] / (ir_counts["integer"] or 1)
    return max(1, round(min(ratios, default=integer_ratio)))


def _stall_clocks(match: _RegionMatch | None, machine_counts: Mapping[str, float]) -> float:
    """Return the clocks that one warp, running alone, needs to issue one run through a level."""
    if match and match.region.stall_clocks:
        return match.region.stall_clocks * match.share
    return DEFAULT_STALL_CLOCKS * sum(machine_counts.values())


def _load_waits(block: BasicBlock) -> float:
    """Estimate from the IR how often a basic block waits for global memory.

    That is its longest chain of loads that each need the one before, or else one wait for each full queue.
    """
    chain_lengths: dict[Operand, int] = {}
    loads = 0
    for instruction in block.instructions:
        chain_length = max((chain_lengths.get(operand, 0) for operand in instruction.operands), default=0)
        if instruction.operation in ACCESSES and instruction.unit == "load" and instruction.results:
            chain_length += 1
            loads += 1
        for register in instruction.results:
            chain_lengths[register] = chain_length
    return max(*chain_lengths.values(), loads / LOADS_IN_FLIGHT, 0)


def _copy_waits(blocks: Mapping[str, BasicBlock], block_runs: Mapping[str, float]) -> float:
    """Return the round trips to memory that are spent waiting for asynchronous copies."""
    round_trips = 0.0
    for label, block in blocks.items():
        for instruction in block.instructions:
            round_trips += instruction.round_trips * block_runs.get(label, 0)
    return round_trips
