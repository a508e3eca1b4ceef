"""The first pass, over thousands of programs: which share tiles, and what addresses the grid covers."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.integers import Array
from perfmodel.analysis.interpreter import MemoryEvent
from perfmodel.ir.syntax import Operation
from perfmodel.workload import SECTOR_BYTES

NEIGHBOURS = 4096
SPREAD = 1024
EDGE = 256
_NO_ADDRESS = np.iinfo(np.int64).max


@dataclass(frozen=True)
class ProgramSample:
    """Program ids: first a run of neighbours in launch order, a spread over the grid, and its far edges."""

    ids: Array
    neighbours: int
    spread: slice

    @staticmethod
    def of(grid: tuple[int, ...]) -> "ProgramSample":
        programs = math.prod(grid)
        if programs <= NEIGHBOURS:
            return ProgramSample(np.arange(programs), programs, slice(None))
        edges = np.arange(SPREAD + 1) * programs // SPREAD
        spread = np.random.default_rng(0).integers(edges[:-1], edges[1:])
        # Any program on a far edge may be the one that touches the end of a buffer.
        edge = [np.arange(min(size, EDGE)) * math.prod(grid[:axis]) for axis, size in enumerate(grid)]
        ids = np.concatenate([np.arange(NEIGHBOURS), spread, programs - 1 - np.concatenate(edge)[::-1]])
        return ProgramSample(ids, NEIGHBOURS, slice(NEIGHBOURS, NEIGHBOURS + SPREAD))


@dataclass
class AddressRange:
    """The addresses that one memory operation touches, as arrays with an entry for each sampled program."""

    first: Array
    """The address at which its first tile starts."""
    low: Array
    high: Array
    executions: NDArray[np.float64]
    full_tiles: NDArray[np.float64]
    """Executions in which no corner of the tile is masked."""
    moving_loops: set[int] = field(default_factory=set)
    """The enclosing loops, by depth, whose iterations touch different tiles."""
    travel_bytes: float = 0.0
    """How far a typical program's tile moves between the first and the last iteration of its loop."""
    exact: bool = True
    guessed: bool = False

    def tiles_by_window(self, neighbours: int) -> tuple[float, ...]:
        """Tiles that start in the same sector count as one."""
        idle, starts = self.executions[:neighbours] == 0, self.first[:neighbours] // SECTOR_BYTES
        ordered = (np.sort(rows) for rows in _windows(np.where(idle, _NO_ADDRESS, starts)))
        counts = (((np.diff(rows) != 0).sum(1) + (rows[:, -1] != _NO_ADDRESS)).mean() for rows in ordered)
        return tuple(map(float, counts))

    def span_bytes_by_window(self, neighbours: int, tile_span_bytes: float) -> tuple[float, ...]:
        """Corners fall short of a whole tile's span where the far ones are masked."""
        pairs = zip(_windows(self.low[:neighbours]), _windows(self.high[:neighbours]), strict=True)
        spans = [float(np.maximum(high.max(1) - low.min(1), 0).mean()) for low, high in pairs]
        unseen_bytes = max(0.0, tile_span_bytes - (self.high - np.minimum(self.low, self.high)).max())
        return tuple(span + float(unseen_bytes) for span in spans)


def _windows(values: Array) -> list[Array]:
    """`values` cut into rows of 1, 2, 4, ... entries, and at last as one row."""
    widths = [min(2**power, len(values)) for power in range(math.ceil(math.log2(len(values))) + 1)]
    return [values[: len(values) // width * width].reshape(-1, width) for width in widths]


class SurveyObserver:
    def __init__(self, programs: int) -> None:
        self._programs = programs
        self.ranges: dict[Operation, AddressRange] = {}

    def __call__(self, event: MemoryEvent) -> None:
        mask = event.mask.data != 0 if event.mask.known else np.True_
        addresses, mask = np.broadcast_arrays(event.addresses.data, mask)
        addresses, mask = (
            np.broadcast_to(part.reshape(len(part), -1), (self._programs, part[0].size))
            for part in (addresses, mask)
        )
        running = event.weights > 0
        if event.operation not in self.ranges:
            zeros = np.zeros(self._programs)
            low, high = np.full(self._programs, _NO_ADDRESS), np.zeros(self._programs, dtype=np.int64)
            self.ranges[event.operation] = AddressRange(addresses[:, 0], low, high, zeros, zeros.copy())
        address_range = self.ranges[event.operation]
        active = mask & running[:, None]
        size = event.operation.operands[0].type.element_bytes
        address_range.low = np.minimum(address_range.low, np.where(active, addresses, _NO_ADDRESS).min(1))
        address_range.high = np.maximum(address_range.high, np.where(active, addresses + size, 0).max(1))
        address_range.executions += event.weights
        address_range.full_tiles += event.weights * mask.all(1)
        address_range.exact &= all(part.known and not part.loaded for part in (event.addresses, event.mask))
        address_range.guessed |= not event.addresses.known
        advanced = np.flatnonzero(event.iteration)
        if len(advanced) == 1 and (addresses[:, 0] != address_range.first)[running].any():
            address_range.moving_loops.add(int(advanced[0]))
            if event.iteration[-1]:
                moved_bytes = abs(addresses[:, 0] - address_range.first)[running]
                address_range.travel_bytes = float(moved_bytes.mean())
