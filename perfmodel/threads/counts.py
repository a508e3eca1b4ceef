"""Machine instructions executed: the machine code's own counts, at the rates at which the IR was seen to run."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from perfmodel.program import CodeRegion
from perfmodel.threads.code import ACCESSES, BasicBlock, Operand
from perfmodel.threads.flow import Loop

_KEPT = ("load", "store", "barrier", "shuffle", "special", "double", "float", "shared", "tensor")
"""The classes that tell loops apart. The earlier ones are less changed by the last stage of compiling."""
MAX_DISTANCE = 0.9
STALL_CLOCKS, LOADS_IN_FLIGHT = 3, 16
"""For each instruction, and for each wait, where the machine code does not say."""

Amounts = dict[str, float]


@dataclass(frozen=True)
class _Level:
    """The basic blocks of one loop without its inner loops, or those outside all loops."""

    labels: Sequence[str]
    loop: Loop | None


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
    for level in _levels(body, None):
        written = {
            label: Counter(own.unit for own in blocks[label].instructions if own.unit)
            for label in level.labels
        }
        static = sum(written.values(), Counter())
        by_warps, by_block = (_rates(written, runs) for runs in (warp_runs, block_runs))
        region = _region_for(level, static, regions)
        machine, unrolled = (region.counts, _unrolling(static, region)) if region else (static, 1)
        for unit, count in machine.items():
            counts[unit] += count / unrolled * by_warps.get(unit, by_warps[""])
        for unit in ("barrier", "shuffle"):
            chain[unit] += static[unit] * by_block.get(unit, 0.0)
        stall_clocks = region and region.stall_clocks
        chain["stall_clocks"] += (
            (stall_clocks or STALL_CLOCKS * sum(machine.values())) / unrolled * by_block[""]
        )
        if region and region.load_waits is not None:
            chain["load_waits"] += region.load_waits / unrolled * by_block.get("load", 0.0)
        else:
            chain["load_waits"] += sum(
                _load_waits(blocks[label]) * block_runs.get(label, 0) for label in level.labels
            )
    chain["copy_waits"] = sum(
        own.round_trips * block_runs.get(label, 0) for label in blocks for own in blocks[label].instructions
    )
    return dict(counts), dict(chain)


def _levels(body: Sequence[str | Loop], loop: Loop | None) -> Iterator[_Level]:
    yield _Level([part for part in body if isinstance(part, str)], loop)
    for inner in (part for part in body if isinstance(part, Loop)):
        yield from _levels(inner.body, inner)


def _rates(written: Mapping[str, Counter[str]], runs: Mapping[str, float]) -> Amounts:
    """How often the average instruction of each class runs. The key for all of them is empty."""
    static, dynamic = Counter[str](), defaultdict[str, float](float)
    for label, units in written.items():
        for unit, count in (*units.items(), ("", units.total())):
            static[unit] += count
            dynamic[unit] += count * runs.get(label, 0.0)
    return {"": 0.0} | {unit: dynamic[unit] / count for unit, count in static.items() if count}


def _region_for(level: _Level, static: Counter[str], regions: Sequence[CodeRegion]) -> CodeRegion | None:
    """The machine's loop with the most similar mix. An assembler may split one loop into several."""
    if not (level.loop and regions):
        return regions[0] if regions else None

    def shares(counts: Mapping[str, int]) -> list[float]:
        total = sum(counts.get(unit, 0) for unit in _KEPT) or 1
        return [counts.get(unit, 0) / total for unit in _KEPT]

    def distance(region: CodeRegion) -> tuple[float, int]:
        pairs = zip(shares(static), shares(region.counts), strict=True)
        size = sum(region.counts.values())
        return round(sum(abs(ours - theirs) for ours, theirs in pairs), 1), (
            size < static.total() / 4
        ) * 2**20 - size

    alike = (region for region in regions[1:] if region.innermost == level.loop.innermost)
    nearest = min(alike, key=distance, default=None)
    return nearest if nearest and distance(nearest)[0] <= MAX_DISTANCE else None


def _unrolling(static: Counter[str], region: CodeRegion) -> float:
    """How many of the IR's iterations the region holds. Fewer instructions are taken for merged ones."""
    unit = next((unit for unit in (*_KEPT[:-1], "integer") if static[unit] and region.counts.get(unit)), None)
    ratio = region.counts[unit] / static[unit] if unit else 1.0
    return ratio if ratio >= 1.5 and region.stall_clocks is not None else 1.0


def _load_waits(block: BasicBlock) -> float:
    """The longest chain of loads that each need the one before, or else as many as fill the queue."""
    depths: dict[Operand, int] = {}
    loads = 0
    for own in block.instructions:
        loading = own.operation in ACCESSES and own.unit == "load"
        depth = max((depths.get(operand, 0) for operand in own.operands), default=0) + loading
        depths |= dict.fromkeys(own.results, depth)
        loads += loading
    return max(*depths.values(), loads / LOADS_IN_FLIGHT, 0)
