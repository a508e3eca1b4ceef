"""Machine instructions executed. The IR says how often each part runs, and the machine code what it became.

An assembler unrolls, peels and splits loops, so each loop of the IR takes the machine's loop that is most
like it. That gives only ratios, within bounds, so that a poor match cannot lose or double the work.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from perfmodel.program import CodeRegion
from perfmodel.threads.code import ACCESSES, BasicBlock, Operand
from perfmodel.threads.flow import Loop

_RATIOS = {
    **{"float": (0.5, 1), "double": (0.5, 1), "special": (0.5, 2), "tensor": (1, 4), "shared": (0.25, 1)},
    **dict.fromkeys(("load", "store", "shuffle", "barrier"), (1, 1)),
}
"""The fewest and the most machine instructions for one of the IR. Neighbours are fused or merged."""
_MERGED_ON_AMD = dict.fromkeys(("float", "load", "store"), (0.25, 1))
_OVERHEAD = ("integer", "other", "spill")
FLOATS_PER_SPECIAL = 8
"""Those that refine a quotient or a root."""
MIN_LIKENESS = 0.25
STALL_CLOCKS, LOADS_IN_FLIGHT = 3, 16
"""For each instruction, and for each wait, where the machine code does not say."""

Amounts = dict[str, float]


@dataclass(frozen=True)
class _Match:
    """A region of machine code, as one run through a part of the IR."""

    region: CodeRegion
    counts: Amounts
    share: float
    """Of the region. The rest is further iterations, or other loops that were peeled into it."""
    likeness: float

    @staticmethod
    def of(static: Counter[str], region: CodeRegion) -> "_Match":
        machine, kept = Counter(region.counts), [unit for unit in _RATIOS if static[unit]]
        exact = [
            machine[unit] / static[unit]
            for unit in kept
            if machine[unit] and unit not in ("shared", "tensor")
        ]
        unrolled = max(1, round(min(exact, default=machine["integer"] / (static["integer"] or 1))))
        most = {unit: static[unit] * high for unit, (_, high) in _RATIOS.items()}
        most["double" if static["double"] else "float"] += FLOATS_PER_SPECIAL * static["special"]
        found = {unit: min(machine[unit] / unrolled, most[unit]) for unit in _RATIOS}
        ratios = _RATIOS | (_MERGED_ON_AMD if region.stall_clocks is None else {})
        least = {unit: static[unit] * low for unit, (low, _) in ratios.items()}
        covered = sum(min(1, found[unit] / static[unit]) ** ratios[unit][0] * static[unit] for unit in kept)
        purity = (1 + unrolled * sum(found.values())) / (1 + sum(machine[unit] for unit in _RATIOS))
        counts = {unit: max(found[unit], least[unit]) if found[unit] else static[unit] for unit in _RATIOS}
        counts |= {unit: machine[unit] * purity / unrolled for unit in _OVERHEAD}
        return _Match(
            region,
            counts,
            purity / unrolled,
            purity * ((1 + covered) / (1 + sum(map(static.__getitem__, kept)))) ** 2,
        )


def executed(
    blocks: Mapping[str, BasicBlock],
    body: Sequence[str | Loop],
    warp_runs: Mapping[str, float],
    block_runs: Mapping[str, float],
    regions: Sequence[CodeRegion],
) -> tuple[Amounts, Amounts]:
    """The `counts` and the `chain` of a `ThreadWork`."""
    counts: Amounts = defaultdict(float)
    chain: Amounts = defaultdict(float)
    for depth, labels in enumerate(_levels(body)):
        written = {
            label: Counter(own.unit for own in blocks[label].instructions if own.unit) for label in labels
        }
        static = sum(written.values(), Counter())
        by_warps, by_block = (_rates(written, runs) for runs in (warp_runs, block_runs))
        match = _best_match(static, regions if depth else regions[:1])
        machine: Mapping[str, float] = match.counts if match else static
        for unit, count in machine.items():
            counts[unit] += count * by_warps.get(unit, by_warps[""])
        for unit in ("barrier", "shuffle"):
            chain[unit] += static[unit] * by_block.get(unit, 0.0)
        stall_clocks = match and (match.region.stall_clocks or 0) * match.share
        chain["stall_clocks"] += (stall_clocks or STALL_CLOCKS * sum(machine.values())) * by_block[""]
        if match and match.region.load_waits and static["load"]:
            chain["load_waits"] += (
                match.region.load_waits / match.region.counts["load"] * machine["load"] * by_block["load"]
            )
        else:
            chain["load_waits"] += sum(
                _load_waits(blocks[label]) * block_runs.get(label, 0) for label in labels
            )
    chain["load_waits"] = max(chain["load_waits"], min(1.0, counts["load"]))
    chain["copy_waits"] = sum(
        own.round_trips * block_runs.get(label, 0) for label in blocks for own in blocks[label].instructions
    )
    return dict(counts), dict(chain)


def _levels(body: Sequence[str | Loop]) -> Iterator[list[str]]:
    """The basic blocks outside all loops, and then those of each loop without its inner loops."""
    yield [part for part in body if isinstance(part, str)]
    for inner in (part for part in body if isinstance(part, Loop)):
        yield from _levels(inner.body)


def _rates(written: Mapping[str, Counter[str]], runs: Mapping[str, float]) -> Amounts:
    """How often the average instruction of each class runs. The key for all of them is empty."""
    static, dynamic = Counter[str](), defaultdict[str, float](float)
    for label, units in written.items():
        for unit, count in (*units.items(), ("", units.total())):
            static[unit] += count
            dynamic[unit] += count * runs.get(label, 0.0)
    return {"": 0.0} | {unit: dynamic[unit] / count for unit, count in static.items() if count}


def _best_match(static: Counter[str], regions: Sequence[CodeRegion]) -> _Match | None:
    """Of those that are as alike, a loop before straight code, and the most unrolled, which runs most."""
    matches = (_Match.of(static, region) for region in regions)
    alike = (match for match in matches if match.likeness >= MIN_LIKENESS)
    return max(
        alike, key=lambda own: (round(own.likeness, 1), own.region.depth > 0, -own.share), default=None
    )


def _load_waits(block: BasicBlock) -> float:
    """The longest chain of loads that each need the one before, or else as many as fill the queue."""
    depths: dict[Operand, int] = {}
    loads = 0
    for own in block.instructions:
        loading = own.operation in ACCESSES and own.unit == "load" and bool(own.results)
        depth = max((depths.get(operand, 0) for operand in own.operands), default=0) + loading
        depths |= dict.fromkeys(own.results, depth)
        loads += loading
    return max(*depths.values(), loads / LOADS_IN_FLIGHT, 0)
