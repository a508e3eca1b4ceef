"""A glance at thousands of programs: which of them share tiles, and how far the whole grid reaches."""

import math
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from perfmodel.analysis.integers import Array
from perfmodel.analysis.interpreter import Touch
from perfmodel.ir.syntax import Operation

NEIGHBOURS = 4096
SPREAD = 1024
EDGE = 256
_FAR = np.iinfo(np.int64).max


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
        # Any program on a far edge may be the one that reaches the end of a buffer.
        edge = [np.arange(min(size, EDGE)) * math.prod(grid[:axis]) for axis, size in enumerate(grid)]
        ids = np.concatenate([np.arange(NEIGHBOURS), spread, programs - 1 - np.concatenate(edge)[::-1]])
        return ProgramSample(ids, NEIGHBOURS, slice(NEIGHBOURS, NEIGHBOURS + SPREAD))


@dataclass
class AddressRange:
    """For one memory operation, arrays with an entry for each sampled program."""

    first: Array
    """The address at which its first tile starts."""
    low: Array
    high: Array
    executions: NDArray[np.float64]
    full_tiles: NDArray[np.float64]
    """Executions in which no corner of the tile is masked."""
    moving_loops: set[int] = field(default_factory=set)
    """The enclosing loops, by depth, whose iterations touch different tiles."""
    exact: bool = True
    guessed: bool = False

    def tiles_by_window(self, neighbours: int) -> tuple[float, ...]:
        idle = self.executions[:neighbours] == 0
        ordered = (np.sort(rows) for rows in _windows(np.where(idle, _FAR, self.first[:neighbours])))
        counts = [((np.diff(rows) != 0).sum(1) + (rows[:, -1] != _FAR)).mean() for rows in ordered]
        return tuple(float(count) for count in counts)

    def span_bytes_by_window(self, neighbours: int) -> tuple[float, ...]:
        pairs = zip(_windows(self.low[:neighbours]), _windows(self.high[:neighbours]), strict=True)
        return tuple(float(np.maximum(high.max(1) - low.min(1), 0).mean()) for low, high in pairs)


def _windows(values: Array) -> list[Array]:
    """`values` cut into rows of 1, 2, 4, ... entries, and at last as one row."""
    widths = [min(2**power, len(values)) for power in range(math.ceil(math.log2(len(values))) + 1)]
    return [values[: len(values) // width * width].reshape(-1, width) for width in widths]


class SurveyObserver:
    def __init__(self, programs: int) -> None:
        self._programs = programs
        self.reaches: dict[Operation, AddressRange] = {}

    def __call__(self, touch: Touch) -> None:
        mask = touch.mask.data != 0 if touch.mask.known else np.True_
        addresses, mask = np.broadcast_arrays(touch.addresses.data, mask)
        addresses, mask = (
            np.broadcast_to(part.reshape(len(part), -1), (self._programs, part[0].size))
            for part in (addresses, mask)
        )
        running = touch.weights > 0
        if touch.operation not in self.reaches:
            zeros = np.zeros(self._programs)
            low, high = np.full(self._programs, _FAR), np.zeros(self._programs, dtype=np.int64)
            self.reaches[touch.operation] = AddressRange(addresses[:, 0], low, high, zeros, zeros.copy())
        reach = self.reaches[touch.operation]
        active = mask & running[:, None]
        size = touch.operation.operands[0].type.element_bytes
        reach.low = np.minimum(reach.low, np.where(active, addresses, _FAR).min(1))
        reach.high = np.maximum(reach.high, np.where(active, addresses + size, 0).max(1))
        reach.executions += touch.weights
        reach.full_tiles += touch.weights * mask.all(1)
        reach.exact &= all(part.known and not part.loaded for part in (touch.addresses, touch.mask))
        reach.guessed |= not touch.addresses.known
        advanced = np.flatnonzero(touch.iteration)
        if len(advanced) == 1 and (addresses[:, 0] != reach.first)[running].any():
            reach.moving_loops.add(int(advanced[0]))
