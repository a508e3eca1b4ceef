"""Derives the sizes at which a configuration computes what the script's own does.

The call is rebuilt at ragged, large and small sizes. At each, the addresses in the two configurations' IR are
compared, and so are the values that a few programs write when they are emulated.
"""

import bisect
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from collectors.compile.parallel import ParallelCompiler
from collectors.launch import Config, Launch
from collectors.rule import Bounds
from collectors.sizes import Sizes
from perfmodel.analysis.footprint import difference, less_written
from perfmodel.emulation.agreement import Agreement, Verdict
from perfmodel.workload import Footprint, Workload
from tuner.rules.relations import Relations
from tuner.space.space import tiling_of

RAGGED_TILES = 16
"""Ragged sizes are tried at about this many of the largest tile, so that groups of tiles are ragged too."""
MAX_OUTER_PROGRAMS = 65535
"""Along a grid's second and third axes."""


@dataclass(frozen=True)
class GuardFinder:
    launch: Launch
    compiler: ParallelCompiler
    relations: Relations
    limits: Mapping[str, Bounds]

    def guards(self, config: Config, checked_at: Sizes) -> dict[str, Bounds]:
        """The bounds that are narrower than `limits`. `checked_at` is where the GPU found it right."""
        launch, tiling = self.launch, tiling_of(config)
        own = {name: value for name, value in launch.constants.items() if name not in launch.derived}
        if any(tiling.items() <= {**own, **listed}.items() for listed in launch.listed or [{}]):
            return {}  # The script itself might choose it.
        changed = {name: value for name, value in tiling.items() if own.get(name) != value}
        blocks = (*changed.values(), *map(own.get, changed))
        tile = max((block for block in blocks if type(block) is int), default=1)
        sizes, found = self.relations.on_axes(checked_at), {}
        for axis, limit in self.limits.items():
            # An axis stays ragged while the next is tried, since only their product may need to divide.
            found[axis], sizes[axis] = _AxisProbe(self, tiling, dict(sizes), axis).bounds(limit, tile)
        return {axis: bounds for axis, bounds in found.items() if bounds != self.limits[axis]}


@dataclass(frozen=True)
class _AxisProbe:
    finder: GuardFinder
    tiling: Config
    sizes: Sizes
    axis: str

    def bounds(self, limit: Bounds, tile: int) -> tuple[Bounds, int]:
        """The axis's bounds, and the most ragged size within them that was tried."""
        start = self.sizes[self.axis]
        pinned = Bounds(start, start), start
        if start < 1 or not self._grid_follows(start):
            return pinned
        larger = [start << power for power in range(1, ((limit.high - 1) // start).bit_length() + 1)]
        centre = _centre(limit.high, tile)
        if self._agrees(*larger[-1:], centre + 1, centre - 1, max(1, limit.low | 1)):
            return limit, centre + 1
        high = min(self._highest(start, larger), limit.high)
        centre = _centre(high, tile)
        steps = [1 << power for power in range(centre.bit_length() - 1)]
        passing = bisect.bisect(steps, False, key=lambda step: self._agrees(centre + step, centre - step))
        if passing == len(steps):
            return pinned
        step = steps[passing]
        lowest = step * (max(1, -(-limit.low // step)) | 1)
        low = limit.low if self._agrees(lowest) else min(start, centre - step)
        return Bounds(low, high, step), centre + step

    def _highest(self, start: int, larger: Sequence[int]) -> int:
        fitting = bisect.bisect(larger, False, key=lambda size: not self._agrees(size))
        high = [start, *larger][fitting]
        whole = 1 << (high - 1).bit_length()  # A row that must fit ends at a tile's length.
        return whole if fitting < len(larger) and self._agrees(whole) else high

    def _grid_follows(self, start: int) -> bool:
        """False if the tiling changes a grid whose function reads the size from where we cannot change it."""
        pairs = [(self._at(start), {}), (self._at(start), self.tiling), (self._at(2 * start), {})]
        own, new, doubled = (analysis.workload for analysis in self.finder.compiler.analyse_each(pairs))
        if not (own and new):
            return False
        if own.grid == new.grid:
            return True
        return doubled is not None and _covered(own.footprint) <= _covered(doubled.footprint)

    def _agrees(self, *values: int) -> bool:
        compiler, launches = self.finder.compiler, list(map(self._at, values))
        analyses = compiler.analyse_each(
            [(launch, config) for launch in launches for config in ({}, self.tiling)]
        )
        pairs = [
            (own.workload, new.workload)
            for own, new in zip(analyses[::2], analyses[1::2], strict=True)
            if own.workload and new.workload and _same_addresses(own.workload, new.workload)
        ]
        if len(pairs) < len(launches):
            return False
        agreements = compiler.agreement_of_each([(launch, self.tiling) for launch in launches])
        return all(_settles(agreement, *pair) for agreement, pair in zip(agreements, pairs, strict=True))

    def _at(self, value: int) -> Launch:
        return self.finder.launch.at(self.finder.relations.complete({**self.sizes, self.axis: value}))


def _centre(high: int, tile: int) -> int:
    """A power of two. A little more is ragged if a grid rounds up, and a little less if it rounds down."""
    return 1 << max(1, min(high // 2, RAGGED_TILES * tile).bit_length() - 1)


def _covered(footprint: Footprint) -> set[str]:
    extents = (*footprint.reads.items(), *footprint.writes.items())
    return {name for name, extent in extents if extent.exact and extent.end_byte == footprint.sizes[name]}


def _same_addresses(own: Workload, new: Workload) -> bool:
    launchable = max(new.grid[1:]) <= max(MAX_OUTER_PROGRAMS, *own.grid[1:])
    return launchable and not difference(own.footprint, new.footprint, overread=own.footprint.reads)


def _settles(agreement: Agreement, own: Workload, new: Workload) -> bool:
    """Where the values cannot be compared, as with some atomics, every address must be known and the same."""
    if agreement.verdict != Verdict.UNKNOWN:
        return agreement.verdict == Verdict.SAME and not less_written(own.footprint, new.footprint)
    extents = (*new.footprint.reads.values(), *new.footprint.writes.values())
    known = all(extent.exact for extent in extents) and not new.assumptions
    return known and not difference(own.footprint, new.footprint)
